// Rewrites of a graph. Each returns whether it changed anything, and none touches a node with side
// effects.
#pragma once

#include <functional>
#include <span>

#include "graph/ir/graph.h"
#include "graph/ir/problem.h"

namespace quern {

struct PassContext {
  const OperatorRegistry& operators;
  // Runs a static graph that has no inputs. The engine supplies it, so no kernel is written twice.
  std::function<absl::StatusOr<std::vector<Tensor>>(const Graph&)> evaluate;
  // Whether the device that will run the graph has a kernel for this.
  std::function<bool(const Problem&)> has_kernel = [](const Problem&) { return true; };
  // False if the user has pinned this node to an algorithm that such a problem does not have.
  std::function<bool(const std::string& node, const Problem&)> keeps_pin =
      [](const std::string&, const Problem&) { return true; };
  // Gives an equal tensor that is cheaper to keep for as long as the model lives.
  std::function<Tensor(Tensor)> keep = [](Tensor tensor) { return tensor; };
};

// The most that a pass may make out of constants of this size, so that a tiny graph cannot become a
// huge one. It is enough to widen int8 weights to float32.
inline int64_t MaxFoldedBytes(int64_t source_bytes) { return 4 * source_bytes + (1 << 20); }

// Drops the nodes that nothing needs, and the data of constants that nothing reads.
absl::StatusOr<bool> RemoveDeadNodes(Graph& graph, const PassContext& context);

// Computes once what depends only on constants, unless the result would be far larger.
absl::StatusOr<bool> FoldConstants(Graph& graph, const PassContext& context);

// Has equal nodes with equal inputs computed once.
absl::StatusOr<bool> MergeCommonNodes(Graph& graph, const PassContext& context);

// Moves a batch normalization with constant statistics into the weights of the convolution before
// it. With no such convolution it becomes a multiply-add. A mean that is large against its
// deviation would cancel in either form, and is subtracted first.
absl::StatusOr<bool> FoldBatchNormalization(Graph& graph, const PassContext& context);

// These give nodes simpler forms, and leave dead ones behind.

// Finds SILU, GELU and H_SWISH where exporters have spelled them out.
absl::StatusOr<bool> RecognizeActivations(Graph& graph, const PassContext& context);
// The same for normalizations and Attention, and for Rotation, if the device has kernels for them.
absl::StatusOr<bool> RecognizeBlocks(Graph& graph, const PassContext& context);
absl::StatusOr<bool> RecognizeRotations(Graph& graph, const PassContext& context);
// Has an Attention read keys and values whose heads are repeated without a copy of them.
absl::StatusOr<bool> RecognizeSharedHeads(Graph& graph, const PassContext& context);
// Makes a Gather of a one-hot tensor times a constant matrix.
absl::StatusOr<bool> RecognizeLookups(Graph& graph, const PassContext& context);
// Writes a GroupNormalization or a Rotation as a formula, where it would have no tuned kernel.
absl::StatusOr<bool> SpellOutBlocks(Graph& graph, const PassContext& context);
// Zeroes the subnormal elements of a bias that reaches only a product, through an activation.
absl::StatusOr<bool> FlushSubnormalBiases(Graph& graph, const PassContext& context);
// Finds a LogSoftmax in its formula, if the device has a kernel for it.
absl::StatusOr<bool> RecognizeLogSoftmax(Graph& graph, const PassContext& context);
// Has a convolution pad its own input, in place of a concatenation with zeros.
absl::StatusOr<bool> FoldPadding(Graph& graph, const PassContext& context);
// Has an IntegerMatMul scale its own sums.
absl::StatusOr<bool> FoldScales(Graph& graph, const PassContext& context);
// Has a max pooling between a dequantization and its inverse read the quantized tensor.
absl::StatusOr<bool> PoolQuantized(Graph& graph, const PassContext& context);
// Removes the Reinterpret nodes that would stand between a kernel and its epilogue.
absl::StatusOr<bool> SkipReinterpretations(Graph& graph, const PassContext& context);

// Turns the Loop that an EmbeddingBag is exported as into one ReduceBags.
absl::StatusOr<bool> RecognizeBags(Graph& graph, const PassContext& context);

// Has convolutions and products work in float16, and the nodes after them that tolerate it. The
// graph's inputs, outputs and variables keep their types. It leaves dead nodes behind.
absl::StatusOr<bool> UseFloat16(Graph& graph, const PassContext& context);

// The reverse, for the CPU: what one node computes for another stays in float32, where the graph
// says float16 or bfloat16. It is rounded only for an output, a side effect, a plugin's operator or
// a conversion that asks for it. This decides results, so it comes before any other pass.
absl::StatusOr<bool> UseFloat32(Graph& graph, const PassContext& context);

// The same for the nodes that have no such neighbour, which only makes them faster.
absl::StatusOr<bool> UseFloat32Throughout(Graph& graph, const PassContext& context);

// Gives a large MatMul its weights in 16 bits, where those hold every one of them exactly. It
// leaves conversions to be folded.
absl::StatusOr<bool> NarrowWeights(Graph& graph, const PassContext& context);

// Infers every node anew.
absl::Status InferNodes(Graph& graph);

// A copy inferred anew, given a shape for each input that may close some of its open extents. An
// input of any rank stays as it is.
absl::StatusOr<Graph> Narrow(Graph graph, std::span<const Dims> input_shapes);

}  // namespace quern
