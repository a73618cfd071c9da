#pragma once

#include <functional>
#include <stop_token>

#include "server/api/access.h"
#include "server/api/failure_log.h"
#include "server/api/shared_memory.h"
#include "server/models/model_registry.h"
#include "server/tracing/tracer.h"

namespace quern::api {

// The other end of one call.
struct Caller {
  // Any thread may ask, while the call lasts.
  std::function<bool()> has_left;
  absl::Time deadline = absl::InfiniteFuture();
  // Of a call that may be an inference, while tracing is on.
  std::shared_ptr<Trace> trace;
};

// What every transport serves.
struct Core {
  // UNAVAILABLE, with the reason, if a balancer should send its calls elsewhere.
  absl::Status Readiness() const;
  bool ready() const { return Readiness().ok(); }
  // A proxy that checks no readiness sends calls as soon as the port is open, so one about a model
  // that start-up has yet to load waits for it.
  // It does not if the `bytes` that such calls hold would leave the load short of memory.
  void AwaitModel(std::string_view name, const Caller& caller, int64_t bytes = 0) const;
  MemoryBudget NewRequestMemory() const { return models.engine().cpu().memory().ForRequest(); }

  ModelRegistry& models;
  const Access access;
  SharedMemory shared_memory;
  // Of one gRPC message or HTTP body.
  const int64_t max_request_bytes;
  // Whether a model that failed to load keeps the daemon from being ready.
  const bool strict_readiness = true;
  Tracer tracer;
  std::stop_source stopping;
  mutable FailureLog failures;
  mutable std::atomic<int64_t> waiting_bytes = 0;
};

}  // namespace quern::api
