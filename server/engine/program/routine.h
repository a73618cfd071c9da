#pragma once

#include <deque>

#include "graph/passes/stages.h"
#include "server/engine/plan_cache.h"
#include "server/engine/program/datum.h"

namespace quern {

class Variants;

// One graph, ready to run: its stages with their plans, and between them the host's nodes, each
// with a routine for every body. Thread-safe.
struct Routine {
  struct Part {
    StagedGraph::Slots slots;
    // For a stage.
    std::shared_ptr<PlanCache> plans;
    std::vector<bool> decides_shape;
    // For a node of the host's. Only a Deferred one has variants.
    std::shared_ptr<const HostNode> host;
    std::vector<Routine> bodies;
    std::shared_ptr<Variants> variants;
  };

  // `depth` counts the routines around it.
  Routine(const std::shared_ptr<PlanContext>& context, const Graph& graph, int depth = 0);

  // With those of its bodies, and of the variants that there are now.
  void VisitStages(const std::function<void(PlanCache&)>& visit) const;

  // As in Graph.
  absl::Status failure;
  size_t input_count;
  // As in StagedGraph.
  std::vector<Part> parts;
  size_t slot_count;
  std::vector<std::pair<size_t, Datum>> constants;
  std::vector<size_t> result_slots, updated_variables;
};

// A Deferred node, as it has been lowered for the types that recent requests gave it. Thread-safe.
class Variants {
 public:
  Variants(std::shared_ptr<PlanContext> context, std::shared_ptr<const HostNode> node, int depth)
      : context_(std::move(context)), node_(std::move(node)), depth_(depth) {}

  // There is a datum for each of the node's inputs. The routine takes those that are no constants.
  absl::StatusOr<std::shared_ptr<const Routine>> For(std::span<const Datum> inputs);
  void VisitStages(const std::function<void(PlanCache&)>& visit) const;

 private:
  struct Variant {
    std::vector<ValueType> types;
    std::shared_ptr<const Routine> routine;
    Reservation constants;
  };

  ValueType TypeOf(const Value& declared, const Datum& given) const;
  absl::StatusOr<Variant> Lower(std::vector<ValueType> types) const;

  const std::shared_ptr<PlanContext> context_;
  const std::shared_ptr<const HostNode> node_;
  const int depth_;
  mutable absl::Mutex mutex_;
  // The latest to be used is the first.
  std::deque<Variant> variants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
