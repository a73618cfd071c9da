// Triton's `batch_input`: inputs that the daemon makes, which tell a graph where one request ends
// and the next begins in a ragged batch.
#pragma once

#include <span>
#include <string>

#include "graph/ir/graph.h"
#include "proto/model_config.pb.h"

namespace quern {

struct BatchInput {
  // Checks that the graph's input can take it.
  static absl::StatusOr<BatchInput> Create(inference::BatchInput::Kind kind, DataType type,
                                           size_t source, const Value& target);

  // Takes the shape that each request gives the source, with its batch axis.
  absl::StatusOr<TensorType> TypeFor(std::span<const Dims> shapes) const;
  void Write(std::span<const Dims> shapes, std::span<std::byte> data) const;

  inference::BatchInput::Kind kind;
  DataType type;
  // Among the clients' inputs.
  size_t source;
};

}  // namespace quern
