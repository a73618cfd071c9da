#include <algorithm>
#include <cmath>

#include "graph/passes/passes.h"

namespace quern {
namespace {

// y = x * scale + shift, for each channel.
struct Affine {
  std::vector<double> scale, shift;
};

bool HasConstantWeights(const Graph& graph, const Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId id) {
    return graph.values[id].constant && graph.values[id].type.data_type == DataType::kFloat32;
  });
}

std::span<const float> Weights(const Graph& graph, const Node& node, size_t input) {
  return graph.values[node.inputs[input]].constant->values<float>();
}

std::optional<Affine> ToAffine(const Graph& graph, const Node& node) {
  if (node.op->name != "BatchNormalization" || !HasConstantWeights(graph, node)) return {};
  const auto gain = Weights(graph, node, 1), bias = Weights(graph, node, 2),
             mean = Weights(graph, node, 3), variance = Weights(graph, node, 4);
  const size_t channels = gain.size();
  // With an open channel count, inference has not compared them yet.
  if (graph.values[node.output].type.shape[1] != std::ssize(gain)) return {};
  Affine affine;
  for (size_t c = 0; c < channels; ++c) {
    affine.scale.push_back(gain[c] / std::sqrt(variance[c] + node.attributes.Float("epsilon")));
    affine.shift.push_back(bias[c] - mean[c] * affine.scale[c]);
  }
  return affine;
}

ValueId AddFloats(Graph& graph, std::string name, Dims shape, const std::vector<double>& values) {
  return graph.AddConstant(std::move(name),
                           *Tensor::FromDoubles({DataType::kFloat32, std::move(shape)}, values));
}

void FoldIntoConvolution(Graph& graph, Node& convolution, Affine affine) {
  const Tensor filter = *graph.values[convolution.inputs[1]].constant;
  std::vector<float> scaled(filter.values<float>().begin(), filter.values<float>().end());
  const size_t channels = affine.scale.size(), per_channel = scaled.size() / channels;
  for (size_t c = 0; c < channels; ++c) {
    for (float& weight : std::span(scaled).subspan(c * per_channel, per_channel)) {
      weight = static_cast<float>(weight * affine.scale[c]);
    }
    if (convolution.inputs.size() > 2) {
      affine.shift[c] += Weights(graph, convolution, 2)[c] * affine.scale[c];
    }
  }
  convolution.inputs = {
      convolution.inputs[0],
      graph.AddConstant(convolution.name + ".filter",
                        Tensor::FromFloats(filter.type().shape, scaled)),
      AddFloats(graph, convolution.name + ".bias", {std::ssize(affine.shift)}, affine.shift),
  };
}

absl::Status ReplaceWithMultiplyAdd(Graph& graph, Node& node, const Affine& affine,
                                    const OperatorRegistry& registry) {
  Dims shape(graph.values[node.output].type.rank() - 1, 1);
  shape[0] = std::ssize(affine.scale);
  node.op = registry.Find("Elemwise");
  ABSL_ASSIGN_OR_RETURN(node.attributes, CompleteAttributes(*node.op, {{"mode", "FUSE_MUL_ADD3"}}));
  node.inputs = {node.inputs[0], AddFloats(graph, node.name + ".scale", shape, affine.scale),
                 AddFloats(graph, node.name + ".shift", shape, affine.shift)};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> FoldBatchNormalization(Graph& graph, const PassContext& context) {
  const std::vector<int> uses = CountUses(graph);
  // For each value, the convolution that produces it, if its weights may be rewritten.
  std::vector<Node*> convolutions(graph.values.size());
  // Nodes that share weights each get a copy of their own.
  int64_t allowance = MaxFoldedBytes(ConstantBytes(graph));
  bool changed = false;
  for (Node& node : graph.nodes) {
    if (node.op->name == "Convolution" && uses[node.output] == 1 &&
        HasConstantWeights(graph, node)) {
      convolutions[node.output] = &node;
    }
    const std::optional<Affine> affine = ToAffine(graph, node);
    if (!affine) continue;
    Node* convolution = convolutions[node.inputs[0]];
    allowance -= 2 * graph.values[node.inputs[1]].type.bytes();
    if (convolution != nullptr) allowance -= graph.values[convolution->inputs[1]].type.bytes();
    if (allowance < 0) break;
    changed = true;
    if (convolution != nullptr) {
      FoldIntoConvolution(graph, *convolution, *affine);
      convolution->output = node.output;
      node.op = nullptr;
    } else {
      ABSL_RETURN_IF_ERROR(ReplaceWithMultiplyAdd(graph, node, *affine, context.operators));
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
  return changed;
}

}  // namespace quern
