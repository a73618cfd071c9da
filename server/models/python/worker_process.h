#pragma once

#include <sys/types.h>

#include "server/models/python/parcel.h"

namespace quern {

// One run of the interpreter. Any thread may send to it. Only the thread that started it may do the
// rest, and the process dies with that thread.
class WorkerProcess {
 public:
  static absl::StatusOr<std::shared_ptr<WorkerProcess>> Start(const std::string& interpreter,
                                                              const std::filesystem::path& script);

  // Orders are for its main thread, and notices for a thread that is always listening.
  absl::Status Order(const OutgoingParcel& parcel) const { return parcel.Send(orders_); }
  // An order too. The next may be sent only once this one has been executed.
  absl::Status OrderBatch(const OutgoingParcel& parcel) const;
  absl::Status Notify(const OutgoingParcel& parcel) const { return parcel.Send(notices_); }
  bool has_ended() const { return has_ended_; }

  // Absent if nothing came in that time. It fails once the process has gone.
  absl::StatusOr<std::optional<IncomingParcel>> Receive(absl::Duration patience) const;
  // Gives it that long to exit, and then kills it and all that it started. Returns how it went,
  // such as "was killed by signal 11 (Segmentation fault)".
  std::string End(absl::Duration patience);

 private:
  WorkerProcess(pid_t id, File orders, File notices, File batches)
      : id_(id),
        orders_(std::move(orders)),
        notices_(std::move(notices)),
        batches_(std::move(batches)) {}
  bool HasExited() const;

  const pid_t id_;
  const File orders_, notices_, batches_;
  std::atomic<bool> has_ended_ = false;
};

}  // namespace quern
