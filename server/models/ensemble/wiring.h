#pragma once

#include "server/models/servable/model.h"

namespace quern {

// How the tensors of an ensemble pass between the models that serve its steps now. Tensors have
// numbers, of which the ensemble's inputs have the first. Immutable.
//
// Each response of a decoupled step runs the steps after it once. That step is their *source*.
struct Wiring {
  // The source of what runs once for each request.
  static constexpr size_t kRequest = SIZE_MAX;

  struct Link {
    size_t port, tensor;
  };
  struct Step {
    // Its place in the configuration.
    int listed_at;
    std::vector<Link> inputs, outputs;
    size_t source = kRequest;
    bool is_decoupled = false;
  };

  // `models` has one for each step of the configuration. It fails if they do not fit together.
  static absl::StatusOr<Wiring> Create(const Model& ensemble,
                                       std::span<const std::shared_ptr<Model>> models);

  size_t SourceOf(size_t tensor) const;
  // The one whose responses depend on those of all the others. Absent if two are independent.
  std::optional<size_t> InnermostSource(std::span<const Link> links) const;

  // Each comes after those that feed it.
  std::vector<Step> steps;
  std::vector<Link> outputs;
  // For each tensor, the step that gives it, or kRequest.
  std::vector<size_t> producers;
};

// The shape with which a tensor reaches a port. As in Triton, a batch axis of 1 is added or dropped
// between models that differ in having one.
Dims ShapeAtPort(Dims shape, const Port& from, const Port& to);

}  // namespace quern
