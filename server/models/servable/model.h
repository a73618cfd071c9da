#pragma once

#include <memory>
#include <string>

#include "server/models/scheduling/scheduler.h"
#include "server/models/servable/request.h"
#include "server/models/servable/statistics.h"

namespace quern {

class Ticket;

// Options in a configuration's parameters start with this.
inline constexpr std::string_view kOptionPrefix = "quern.";

// What the sequences of all models share.
struct SequenceLedger {
  explicit SequenceLedger(Engine& engine) {
    for (const Device* device : engine.devices()) bytes[device] = 0;
  }

  std::map<const Device*, std::atomic<int64_t>> bytes;
  // The daemon is about to stop, and starts no more.
  std::atomic<bool> is_closed = false;
};

// One loaded version of anything that answers requests: a graph, an ensemble or a Python model.
// Thread-safe. Requests reach it as a Ticket.
class Model {
 public:
  // What the daemon gives every model.
  struct Host {
    Options WithDefaults(Options options) const;

    Engine& engine;
    // Null asks for the one that Python models share.
    std::function<Scheduler&(const Device*)> scheduler;
    // An empty version means the highest.
    std::function<absl::StatusOr<std::shared_ptr<Model>>(std::string_view name,
                                                         std::string_view version)>
        find;
    std::shared_ptr<SequenceLedger> sequences;
    // A model's own override them.
    Options default_options;
    size_t max_queue_size;
  };

  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  const std::string& name() const { return config_.name(); }
  int64_t version() const { return version_; }
  // As it was given, with the name and what the load has added.
  const inference::ModelConfig& config() const { return config_; }
  bool has_batch_axis() const { return config_.max_batch_size() > 0; }
  bool is_decoupled() const { return config_.model_transaction_policy().decoupled(); }
  const Ports& ports() const { return ports_; }
  // Null unless its requests belong to sequences.
  Sequences* sequences() const { return sequences_.get(); }
  Statistics statistics() const;

  // Why it cannot answer requests just now.
  virtual absl::Status Health() const = 0;
  // Ends whatever it runs by itself, before the daemon stops.
  virtual void Stop() {}

 protected:
  Model(const Host& host, const std::string& name, int64_t version, inference::ModelConfig config);

  // Those of its configuration, and then the daemon's.
  Options options() const;
  // Takes a request that has been checked. With `may_block`, it may run it on this thread. The
  // request may end at once, so nothing of the model can be used after it has been handed on.
  virtual void Start(Ticket& ticket, bool may_block) = 0;
  void CountRun(int64_t samples, const RunTimes& times);

  const Host& host_;
  // Only while a model is being loaded do these three change.
  inference::ModelConfig config_;
  Ports ports_;
  std::shared_ptr<Sequences> sequences_;

 private:
  friend class Ticket;

  const int64_t version_;
  mutable absl::Mutex statistics_mutex_;
  Statistics statistics_ ABSL_GUARDED_BY(statistics_mutex_);
};

}  // namespace quern
