#pragma once

#include <memory>
#include <string>

#include "server/models/batch.h"
#include "server/models/ports.h"
#include "server/models/warm_up_samples.h"

namespace quern {

// Options in a configuration's parameters start with this.
inline constexpr std::string_view kOptionPrefix = "quern.";

// One loaded version. Thread-safe. Requests reach it as a Ticket.
class Model {
 public:
  // What the daemon gives every model.
  struct Host {
    Options WithDefaults(Options options) const;

    Engine& engine;
    std::function<Scheduler&(const Device&)> scheduler;
    // A model's own override them.
    Options default_options;
    size_t max_queue_size;
  };
  static absl::StatusOr<std::shared_ptr<Model>> Create(const Host& host, const std::string& name,
                                                       int64_t version, Graph graph,
                                                       const ModelLayout& layout,
                                                       std::span<const WarmUpSample> samples,
                                                       std::shared_ptr<VariableStore> store,
                                                       const Observer& observer);

  const std::string& name() const { return config_.name(); }
  int64_t version() const { return version_; }
  // As it was given, with the name and the daemon's options added.
  const inference::ModelConfig& config() const { return config_; }
  bool has_batch_axis() const { return config_.max_batch_size() > 0; }
  const Ports& ports() const { return ports_; }
  Program& program() const { return *program_; }
  State& state() const { return *state_; }
  Statistics statistics() const;

 private:
  friend class Ticket;

  Model() = default;
  std::optional<Effort> Run(std::span<Scheduler::Job* const> jobs, Effort expected);

  inference::ModelConfig config_;
  int64_t version_ = 1;
  Ports ports_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<State> state_;
  Scheduler* scheduler_ = nullptr;
  std::optional<Scheduler::Line> line_;

  mutable absl::Mutex mutex_;
  Statistics statistics_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
