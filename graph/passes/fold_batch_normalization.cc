#include <algorithm>
#include <cmath>

#include "graph/passes/passes.h"

namespace quern {
namespace {

// y = (x - mean) * scale + bias, for each channel.
struct Affine {
  // Whether it is as good as x * scale + shift. Rounding those two terms costs |mean| / deviation
  // units in the last place of a result of ordinary size.
  bool MayMergeMean() const {
    constexpr double kMaxDeviations = 16;
    for (size_t c = 0; c < mean.size(); ++c) {
      if (std::abs(mean[c]) > kMaxDeviations * deviation[c]) return false;
    }
    return true;
  }

  Floats Shift() const {
    Floats shift = bias;
    for (size_t c = 0; c < mean.size(); ++c) shift[c] -= mean[c] * scale[c];
    return shift;
  }

  Floats mean, deviation, scale, bias;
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
  if (graph.values[node.output()].type.shape[1] != std::ssize(gain)) return {};
  Affine affine{.mean = {mean.begin(), mean.end()}, .bias = {bias.begin(), bias.end()}};
  for (size_t c = 0; c < channels; ++c) {
    affine.deviation.push_back(std::sqrt(variance[c] + node.attributes.Float("epsilon")));
    affine.scale.push_back(gain[c] / affine.deviation[c]);
    // Infinities would meet in another order, and could give NaN.
    if (!std::isfinite(static_cast<float>(affine.scale[c])) || !std::isfinite(mean[c])) return {};
  }
  return affine;
}

// As a function of the convolution's sums, before its own bias.
Affine OfSums(const Graph& graph, const Node& convolution, Affine affine) {
  for (size_t c = 0; convolution.inputs.size() > 2 && c < affine.mean.size(); ++c)
    affine.mean[c] -= Weights(graph, convolution, 2)[c];
  return affine;
}

ValueId AddFloats(Graph& graph, std::string name, Dims shape, const std::vector<double>& values) {
  return graph.AddConstant(std::move(name),
                           *Tensor::FromDoubles({DataType::kFloat32, std::move(shape)}, values));
}

void FoldIntoConvolution(Graph& graph, Node& convolution, const Affine& affine,
                         const PassContext& context) {
  const Tensor filter = *graph.values[convolution.inputs[1]].constant;
  const std::span<const float> weights = filter.values<float>();
  std::string bytes(weights.size_bytes(), 0);
  auto* scaled = reinterpret_cast<float*>(bytes.data());
  const size_t channels = affine.scale.size(), per_channel = weights.size() / channels;
  for (size_t c = 0; c < channels; ++c) {
    scaled = std::ranges::transform(weights.subspan(c * per_channel, per_channel), scaled,
                                    [scale = affine.scale[c]](float weight) {
                                      return static_cast<float>(weight * scale);
                                    })
                 .out;
  }
  filter.storage().PageOut();
  convolution.inputs = {
      convolution.inputs[0],
      graph.AddConstant(convolution.name + ".filter",
                        context.keep(*Tensor::FromBytes(filter.type(), std::move(bytes)))),
      AddFloats(graph, convolution.name + ".bias", {std::ssize(affine.scale)}, affine.Shift()),
  };
}

// One or two element-wise nodes, which can join the kernel before or after them.
absl::StatusOr<std::vector<Node>> SpellOut(Graph& graph, const Node& node, const Affine& affine,
                                           const Operator& elemwise) {
  const TensorType type = graph.values[node.output()].type;
  Dims shape(type.rank() - 1, 1);
  shape[0] = std::ssize(affine.scale);
  const auto list = [&](const char* suffix, const Floats& values) {
    return AddFloats(graph, node.name + suffix, shape, values);
  };
  ABSL_ASSIGN_OR_RETURN(const Attributes multiply_add,
                        CompleteAttributes(elemwise, {{"mode", "FUSE_MUL_ADD3"}}));
  const ValueId x = node.inputs[0], scale = list(".scale", affine.scale);
  if (affine.MayMergeMean()) {
    const ValueId shift = list(".shift", affine.Shift());
    return std::vector{Node{node.name, &elemwise, multiply_add, {x, scale, shift}, node.outputs}};
  }
  ABSL_ASSIGN_OR_RETURN(const Attributes subtract, CompleteAttributes(elemwise, {{"mode", "SUB"}}));
  const std::string name = node.name + ".centred";
  const ValueId mean = list(".mean", affine.mean), bias = list(".bias", affine.bias),
                centred = graph.AddValue({name, type});
  return std::vector{
      Node{name, &elemwise, subtract, {x, mean}, {centred}},
      Node{node.name, &elemwise, multiply_add, {centred, scale, bias}, node.outputs}};
}

}  // namespace

absl::StatusOr<bool> FoldBatchNormalization(Graph& graph, const PassContext& context) {
  const std::vector<int> uses = CountUses(graph);
  // For each value, where in `nodes` its convolution is, if that one's weights may be rewritten.
  std::vector<std::optional<size_t>> convolutions(graph.values.size());
  // Nodes that share weights each get a copy of their own.
  int64_t allowance = MaxFoldedBytes(ConstantBytes(graph));
  std::vector<Node> nodes;
  bool changed = false;
  for (const Node& node : graph.nodes) {
    if (node.op->name == "Convolution" && uses[node.output()] == 1 &&
        HasConstantWeights(graph, node)) {
      convolutions[node.output()] = nodes.size();
    }
    const std::optional<Affine> affine = ToAffine(graph, node);
    const bool folds = affine && convolutions[node.inputs[0]];
    Node* const source = folds ? &nodes[*convolutions[node.inputs[0]]] : nullptr;
    if (affine) allowance -= 3 * graph.values[node.inputs[1]].type.bytes();
    if (folds) allowance -= graph.values[source->inputs[1]].type.bytes();
    if (!affine || allowance < 0) {
      nodes.push_back(node);
      continue;
    }
    changed = true;
    if (folds) {
      Node& convolution = *source;
      if (const Affine whole = OfSums(graph, convolution, *affine); whole.MayMergeMean()) {
        const ValueId original = convolution.inputs[1];
        FoldIntoConvolution(graph, convolution, whole, context);
        // The next filter can then take its memory, and the weights never exist twice.
        if (uses[original] == 1) graph.values[original].constant.reset();
        convolution.outputs = node.outputs;
        continue;
      }
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<Node> steps,
                          SpellOut(graph, node, *affine, *context.operators.Find("Elemwise")));
    nodes.insert(nodes.end(), steps.begin(), steps.end());
  }
  graph.nodes = std::move(nodes);
  return changed;
}

}  // namespace quern
