#pragma once

#include "server/models/joining.h"
#include "server/models/servable/ticket.h"
#include "server/models/servable/warm_up_samples.h"
#include "server/models/state.h"

namespace quern {

// A model that the engine runs.
class GraphModel final : public Model {
 public:
  // What a load has read for all its versions.
  struct Materials {
    const ModelLayout& layout;
    const ModelSource& source;
    std::span<const WarmUpSample> samples;
    std::shared_ptr<VariableStore> store;
    const Observer& observer;
  };
  // It calls `has_read` once it needs no more of the source.
  static absl::StatusOr<std::shared_ptr<GraphModel>> Create(const Host& host,
                                                            const std::string& name,
                                                            int64_t version, Graph graph,
                                                            const Materials& materials,
                                                            absl::FunctionRef<void()> has_read);
  // Fails for a model of another kind.
  static absl::StatusOr<std::shared_ptr<GraphModel>> From(
      absl::StatusOr<std::shared_ptr<Model>> model);

  Program& program() const { return *program_; }
  State& state() const { return *state_; }
  absl::Status Health() const override { return program_->device().health().status(); }

  // For a warm-up or a profile, which runs by itself and as the first step of a sequence. States
  // and controls may be given too.
  absl::StatusOr<JoinedInputs> AdmitAlone(std::span<const NamedInput> given,
                                          MemoryBudget& memory) const;

 private:
  using Model::Model;

  absl::Status ConfigurePorts(Graph& graph, const Policy& policy, const Materials& materials);
  void Start(Ticket& ticket, bool may_block) override {
    scheduler_->Submit(*line_, ticket, may_block);
  }
  std::optional<Effort> Run(std::span<Scheduler::Job* const> jobs, Effort expected);

  std::unique_ptr<Program> program_;
  std::unique_ptr<State> state_;
  Scheduler* scheduler_ = nullptr;
  std::optional<Scheduler::Line> line_;
};

// Null for a model of another kind.
inline GraphModel* AsGraph(const std::shared_ptr<Model>& model) {
  return dynamic_cast<GraphModel*>(model.get());
}

}  // namespace quern
