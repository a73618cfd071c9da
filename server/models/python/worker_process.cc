#include "server/models/python/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"

namespace quern {
namespace {

struct SocketPair {
  File ours, theirs;
};

absl::StatusOr<SocketPair> NewSocketPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
    return absl::ErrnoToStatus(errno, "cannot create a socket");
  const File low(ends[1], "a socket");
  // A worker that has stopped reading must not hold up the thread that answers it for long.
  const timeval patience{.tv_sec = 5};
  setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
  // It must not have one of the numbers that the worker's descriptors are to get.
  return SocketPair{{ends[0], "a socket"},
                    {fcntl(low.descriptor(), F_DUPFD_CLOEXEC, 5), "a socket"}};
}

}  // namespace

absl::StatusOr<std::shared_ptr<WorkerProcess>> WorkerProcess::Start(
    const std::string& interpreter, const std::filesystem::path& script) {
  ABSL_ASSIGN_OR_RETURN(SocketPair orders, NewSocketPair());
  ABSL_ASSIGN_OR_RETURN(SocketPair notices, NewSocketPair());
  ABSL_ASSIGN_OR_RETURN(File batches, NewSharedFile());
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&files);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
  };
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, orders.theirs.descriptor(), 3);
  posix_spawn_file_actions_adddup2(&files, notices.theirs.descriptor(), 4);
  // The daemon blocks and ignores signals. In a group of its own, the worker is spared a terminal's
  // interrupt, and so can finish its requests while the daemon drains.
  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
  // With -B it writes no bytecode into the repository.
  const char* const arguments[] = {interpreter.c_str(), "-B", "-u", script.c_str(), nullptr};
  pid_t id = 0;
  if (const int error = posix_spawnp(&id, arguments[0], &files, &attributes,
                                     const_cast<char* const*>(arguments), environ))
    return absl::ErrnoToStatus(error, absl::StrCat("cannot run --python ", interpreter));
  return std::shared_ptr<WorkerProcess>(
      new WorkerProcess(id, std::move(orders.ours), std::move(notices.ours), std::move(batches)));
}

absl::Status WorkerProcess::OrderBatch(const OutgoingParcel& parcel) const {
  // The file keeps its size, and counts against no limit.
  constexpr int64_t kMostReusedBytes = 16 << 20;
  return parcel.tensor_bytes() <= kMostReusedBytes ? parcel.SendIn(batches_, orders_)
                                                   : Order(parcel);
}

// It is not reaped yet, so its id stays its own.
bool WorkerProcess::HasExited() const {
  siginfo_t exit{};
  return waitid(P_PID, id_, &exit, WEXITED | WNOHANG | WNOWAIT) != 0 || exit.si_pid != 0;
}

absl::StatusOr<std::optional<IncomingParcel>> WorkerProcess::Receive(
    absl::Duration patience) const {
  pollfd waiting{orders_.descriptor(), POLLIN};
  if (poll(&waiting, 1, static_cast<int>(absl::ToInt64Milliseconds(patience))) > 0)
    return IncomingParcel::Receive(orders_);
  // A process that it has forked may keep the socket open.
  if (HasExited()) return absl::UnavailableError("it has exited");
  return std::nullopt;
}

std::string WorkerProcess::End(absl::Duration patience) {
  has_ended_ = true;
  for (const absl::Time limit = absl::Now() + patience; !HasExited() && absl::Now() < limit;)
    absl::SleepFor(absl::Milliseconds(2));
  kill(-id_, SIGKILL);
  kill(id_, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(id_, &status, 0));
  for (const File* socket : {&orders_, &notices_}) shutdown(socket->descriptor(), SHUT_RDWR);
  if (WIFEXITED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  return absl::StrCat("was killed by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)),
                      ")");
}

}  // namespace quern
