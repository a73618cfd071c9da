// A model's inputs and outputs as clients see them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/engine/program/program.h"
#include "server/models/servable/batch_inputs.h"
#include "server/models/storage/model_layout.h"

namespace quern {

// The protocol's name for a type, such as "FP32".
std::string_view ProtocolName(DataType type);
absl::StatusOr<DataType> ParseProtocolName(std::string_view name);
absl::StatusOr<DataType> ParseConfiguredType(inference::DataType type);

// A tensor as a client sends it. It borrows from the message.
struct NamedInput {
  std::string_view name;
  TensorType type;
  std::string_view data;
};

struct Port {
  enum class Visibility {
    kShown,
    // For an output that metadata and replies leave out, unless a request names it.
    kOnRequest,
    // Only the daemon gives or takes it.
    kHidden,
  };

  bool is_shown() const { return visibility == Visibility::kShown; }
  // Checks what a request sends, and returns the shape that the graph gets.
  absl::StatusOr<Dims> Admit(TensorType given, std::string_view data) const;
  // The reverse, for a result.
  absl::StatusOr<Dims> Present(const Dims& computed) const;

  std::string name;
  // With the batch axis, if there is one. A quantized tensor travels as its stored integers.
  TensorType type;
  // Set if the configuration reshapes it. Its open extents are those of `type`, in order.
  std::optional<Dims> graph_shape;
  // Whether the first axis counts samples, which are classified apart.
  bool has_batch_axis = false;
  // No configuration says so, and the axis may as well be a length.
  bool is_batch_axis_implied = false;
  std::vector<std::string> labels;
  // Each request decides the rank, and the shape of `type` is only what clients are told.
  bool has_any_rank = false;
  bool is_optional = false;
  // For an input. Requests of any shapes share a batch, and the graph gets their elements in a row.
  bool is_ragged = false;
  // For an output that the graph gives in such a row. Each request's part has this input's shape.
  std::optional<size_t> shaped_like_input;
  Visibility visibility = Visibility::kShown;
};

struct Ports {
  // The configuration must agree with the graph, which is then fitted to it: the listed inputs come
  // first, with any extents that it closes, and if outputs are listed, only those and the
  // states are left. The ports are in the graph's new order, which is the configuration's.
  static absl::StatusOr<Ports> Configure(Graph& graph, const ModelLayout& layout,
                                         const std::set<std::string>& state_outputs);
  // For a model with no graph, whose configuration says it all.
  static absl::StatusOr<Ports> Declare(const ModelLayout& layout);

  // Checks a request's inputs, and puts them in the graph's order. Hidden ones may be left out, and
  // only the daemon's own runs, such as a warm-up, may give them.
  enum class Sender { kClient, kDaemon };
  absl::StatusOr<Program::Inputs> Admit(std::span<const NamedInput> given, Sender sender) const;

  std::vector<Port> inputs, outputs;
  // The graph takes these after the others.
  std::vector<BatchInput> batch_inputs;
};

// `role` is "input" or "output".
absl::StatusOr<size_t> FindPort(std::span<const Port> ports, std::string_view name,
                                std::string_view role);

}  // namespace quern
