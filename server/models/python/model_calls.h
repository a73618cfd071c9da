#pragma once

#include "server/models/python/worker_process.h"
#include "server/models/servable/model.h"

namespace quern {

// The requests that one worker process makes of other models. Thread-safe. They are cancelled when
// the process ends.
class ModelCalls : public std::enable_shared_from_this<ModelCalls> {
 public:
  ModelCalls(const Model::Host& host, std::shared_ptr<const WorkerProcess> process)
      : host_(host), process_(std::move(process)) {}

  void Start(const IncomingParcel& parcel, const python::Request& given);
  void Cancel(uint64_t number);
  void AwaitAll();

 private:
  class Call;

  const Model::Host& host_;
  const std::shared_ptr<const WorkerProcess> process_;
  absl::Mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Call>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
