#pragma once

#include <thread>

#include "server/models/python/custom_metrics.h"
#include "server/models/python/model_calls.h"
#include "server/models/servable/ticket.h"

namespace quern {

// One instance of a Python model. A thread of its own starts the process, hears all that it says,
// and starts another when it has died or hung. Thread-safe.
class PythonWorker {
 public:
  struct Settings {
    std::string interpreter;
    std::filesystem::path script;
    // The first message to each process.
    python::ToWorker greeting;
    // For the log.
    std::string model_name;
    // How long it may be silent while it has work.
    absl::Duration hang_time;
    // Whether others wait for it. It then has less time for a batch whose callers have all left.
    std::function<bool()> is_needed;
    std::shared_ptr<CustomMetrics> metrics;
  };

  static std::shared_ptr<PythonWorker> Start(const Model::Host& host, Settings settings);

  // Returns the configuration as the model has completed it. One that fails is not tried again.
  absl::StatusOr<std::string> AwaitFirstStart(const std::function<bool()>& cancelled);
  // Why its last start failed, if it did.
  absl::Status Health() const;
  bool IsReady() const;
  // Returns once the model's `execute` has, or the process has gone. A decoupled model may answer
  // the requests later. One batch at a time.
  void Execute(std::span<Ticket* const> batch);

  // The first has the model finalize, and the second waits for that.
  void AskToStop();
  void AwaitStop();

 private:
  PythonWorker(const Model::Host& host, Settings settings)
      : host_(host), settings_(std::move(settings)) {}

  // Null if the batch has been failed.
  std::shared_ptr<WorkerProcess> Enlist(std::span<Ticket* const> batch, OutgoingParcel& parcel);

  // The rest run on its own thread.
  void Supervise();
  // Returns why the process has ended.
  absl::Status Live(std::shared_ptr<ModelCalls>& calls);
  absl::Status Listen(const std::shared_ptr<WorkerProcess>& process, ModelCalls& calls);
  absl::Status Hear(const IncomingParcel& parcel, const std::shared_ptr<WorkerProcess>& process,
                    ModelCalls& calls);
  void PassOn(const IncomingParcel& parcel, const python::Response& response,
              const WorkerProcess& process);
  absl::Status Watch(const WorkerProcess& process);
  // Both end a request. The first tells the model to give it up.
  void Abandon(uint64_t number, const absl::Status& status, const WorkerProcess& process);
  void Close(uint64_t number, const absl::Status& status);

  const Model::Host& host_;
  const Settings settings_;

  mutable absl::Mutex mutex_;
  // Set while a process can take requests.
  std::shared_ptr<WorkerProcess> process_ ABSL_GUARDED_BY(mutex_);
  // It counts the processes that have become ready.
  uint64_t life_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status start_failure_ ABSL_GUARDED_BY(mutex_);
  std::string config_ ABSL_GUARDED_BY(mutex_);
  // The requests that have not ended, by their numbers. Only its own thread takes one out.
  std::map<uint64_t, Ticket*> open_ ABSL_GUARDED_BY(mutex_);
  uint64_t requests_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_executing_ ABSL_GUARDED_BY(mutex_) = false;
  // It grows with the longest batch and with each restart for it, so a slow model is not kept down.
  absl::Duration abandoned_time_ ABSL_GUARDED_BY(mutex_) = absl::Seconds(5);
  // Why a batch could not be sent.
  absl::Status unreachable_ ABSL_GUARDED_BY(mutex_);
  absl::Time silent_since_ ABSL_GUARDED_BY(mutex_);
  absl::Time stop_by_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  std::thread thread_;
};

}  // namespace quern
