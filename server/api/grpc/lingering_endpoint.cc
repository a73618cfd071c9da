#include "server/api/grpc/lingering_endpoint.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "grpc/event_engine/slice_buffer.h"
#include "grpcpp/alarm.h"

namespace quern::api {
namespace {

using grpc_event_engine::experimental::SliceBuffer;
using Socket = EventEngine::Endpoint;
using Completion = absl::AnyInvocable<void(absl::Status)>;

// The time grows with the bytes that may still be on their way. It is short for a handshake that
// has failed, since the client learns of the failure only when the socket closes.
absl::Duration TimeToLinger(int64_t written_bytes) {
  constexpr double kSlowBytesPerSecond = 100'000;
  const absl::Duration sending =
      absl::Seconds(static_cast<double>(written_bytes) / kSlowBytesPerSecond);
  return std::min(absl::Milliseconds(250) + sending, absl::Seconds(5));
}

// Owns the socket, and is itself owned by the wrapper and by each pending callback. A socket never
// calls back from within Read or Write.
class OpenSocket : public std::enable_shared_from_this<OpenSocket> {
 public:
  OpenSocket(std::unique_ptr<Socket> socket, std::shared_ptr<EventEngine> engine,
             absl::AnyInvocable<void() &&> on_close)
      : engine_(std::move(engine)), socket_(std::move(socket)), on_close_(std::move(on_close)) {}

  bool Read(Completion on_read, SliceBuffer& buffer, Socket::ReadArgs args) {
    const absl::MutexLock lock(mutex_);
    if (StartReading(args)) {
      buffer.Swap(received_);
      return true;
    }
    reader_ = {std::move(on_read), &buffer};
    return false;
  }

  bool Write(Completion on_written, SliceBuffer& data, Socket::WriteArgs args) {
    written_bytes_ += static_cast<int64_t>(data.Length());
    is_writing_ = true;
    const bool is_written = socket_->Write(
        [self = shared_from_this(),
         on_written = std::move(on_written)](absl::Status status) mutable {
          self->is_writing_ = false;
          on_written(std::move(status));
        },
        &data, std::move(args));
    if (is_written) is_writing_ = false;
    return is_written;
  }

  // gRPC calls nothing after this.
  void Linger() {
    const absl::MutexLock lock(mutex_);
    const bool is_reading = reader_.on_read != nullptr;
    if (is_reading) {
      engine_->Run([on_read = std::exchange(reader_, {}).on_read]() mutable {
        on_read(absl::UnavailableError("the connection is closed"));
      });
    }
    // An unfinished write means that gRPC has given up on the client.
    if (has_client_left_ || is_writing_) return Close();
    timer_ = engine_->RunAfter(absl::ToChronoNanoseconds(TimeToLinger(written_bytes_)),
                               [self = shared_from_this()] {
                                 const absl::MutexLock lock(self->mutex_);
                                 self->Close();
                               });
    if (!is_reading) Discard();
  }

 private:
  struct Reader {
    Completion on_read;
    SliceBuffer* buffer = nullptr;
  };

  // Whether the bytes are there already. They go into a buffer of this object's, since gRPC's own
  // may be gone before they arrive.
  bool StartReading(Socket::ReadArgs args) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return socket_->Read(
        [self = shared_from_this()](absl::Status status) { self->OnRead(std::move(status)); },
        &received_, args);
  }

  void OnRead(absl::Status status) {
    absl::ReleasableMutexLock lock(mutex_);
    has_client_left_ = !status.ok();
    if (Reader reader = std::exchange(reader_, {}); reader.on_read) {
      reader.buffer->Swap(received_);
      lock.Release();
      reader.on_read(std::move(status));
    } else if (has_client_left_) {
      Close();
    } else if (socket_) {
      Discard();
    }
  }

  // Reading may reclaim memory, which deadlocks outside an ExecCtx of gRPC's. An alarm provides
  // one.
  void Discard() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    next_discard_.emplace().Set(absl::ToChronoTime(absl::Now()),
                                [self = shared_from_this()](bool /*has_expired*/) {
                                  const absl::MutexLock lock(self->mutex_);
                                  self->next_discard_.reset();
                                  if (self->socket_ && self->StartReading({})) self->Discard();
                                });
  }

  void Close() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!socket_) return;
    socket_.reset();
    if (timer_ != EventEngine::TaskHandle::kInvalid) engine_->Cancel(timer_);
    std::move(on_close_)();
  }

  const std::shared_ptr<EventEngine> engine_;
  // Write needs no lock for it, since only lingering resets it.
  std::unique_ptr<Socket> socket_;
  std::atomic<int64_t> written_bytes_ = 0;
  std::atomic<bool> is_writing_ = false;

  absl::Mutex mutex_;
  SliceBuffer received_ ABSL_GUARDED_BY(mutex_);
  Reader reader_ ABSL_GUARDED_BY(mutex_);
  bool has_client_left_ ABSL_GUARDED_BY(mutex_) = false;
  EventEngine::TaskHandle timer_ ABSL_GUARDED_BY(mutex_) = EventEngine::TaskHandle::kInvalid;
  std::optional<grpc::Alarm> next_discard_ ABSL_GUARDED_BY(mutex_);
  absl::AnyInvocable<void() &&> on_close_ ABSL_GUARDED_BY(mutex_);
};

class LingeringEndpoint final : public Socket {
 public:
  LingeringEndpoint(const Socket& socket, std::shared_ptr<OpenSocket> owner)
      : socket_(socket), owner_(std::move(owner)) {}
  // NOLINTNEXTLINE(bugprone-exception-escape): shared_from_this cannot throw while this owns it.
  ~LingeringEndpoint() override { owner_->Linger(); }

  bool Read(Completion on_read, SliceBuffer* buffer, ReadArgs args) override {
    return owner_->Read(std::move(on_read), *buffer, args);
  }
  bool Write(Completion on_written, SliceBuffer* data, WriteArgs args) override {
    return owner_->Write(std::move(on_written), *data, std::move(args));
  }
  const EventEngine::ResolvedAddress& GetPeerAddress() const override {
    return socket_.GetPeerAddress();
  }
  const EventEngine::ResolvedAddress& GetLocalAddress() const override {
    return socket_.GetLocalAddress();
  }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override {
    return socket_.GetTelemetryInfo();
  }

 private:
  const Socket& socket_;
  const std::shared_ptr<OpenSocket> owner_;
};

}  // namespace

std::unique_ptr<EventEngine::Endpoint> MakeLingering(std::unique_ptr<EventEngine::Endpoint> socket,
                                                     std::shared_ptr<EventEngine> engine,
                                                     absl::AnyInvocable<void() &&> on_close) {
  const Socket& wrapped = *socket;
  return std::make_unique<LingeringEndpoint>(
      wrapped,
      std::make_shared<OpenSocket>(std::move(socket), std::move(engine), std::move(on_close)));
}

}  // namespace quern::api
