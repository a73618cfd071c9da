// What the operators of the attention family are made of.
#pragma once

#include <initializer_list>
#include <optional>

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// From [batch, position, heads * width] to [batch, head, position, width]. A tensor of four axes
// stays as it is. An error names `attribute` as the source of `heads`.
Expression SplitHeads(OnnxNode& node, Expression x, std::string_view attribute, int64_t heads);
// The reverse of SplitHeads, if that changed the original.
Expression JoinHeads(Expression x, Expression original);

// The type in which attention on this tensor works out its scores.
inline DataType ScoreType(Expression queries) {
  return queries.data_type() == DataType::kFloat64 ? DataType::kFloat64 : DataType::kFloat32;
}

struct AttentionOperands {
  // Each is [batch, head, position, width]. Several heads of queries may share one of the others.
  Expression queries, keys, values;
  // The default is one over the square root of the queries' width.
  std::optional<double> scale;
  // If positive, the scaled products are squeezed between this and its negative.
  double softcap = 0;
  // Added to the scores. It has four axes and their type.
  std::optional<Expression> bias;
  // Whether a row of the bias may be all minus infinity. Its query then gives zeros.
  bool may_mask_whole_rows = false;
  bool softmax_in_float64 = false;
  // To show the scaled products, the capped ones, the scores or the weights: 0 to 3.
  std::optional<int64_t> shown_step;
};
struct Attended {
  Expression output;
  std::optional<Expression> shown;
};
// The results have four axes and the type of the queries.
Attended Attend(const AttentionOperands& operands);

// Turns the pairs among the first `width` elements of each head of x. The tables are
// [batch, position, at least width / 2], and may be broadcast along the first two axes.
struct RotaryOperands {
  Expression x, cosines, sines;
  // A list of one. The default is the whole head.
  std::optional<Expression> width;
  // Whether the members of a pair are neighbours. Otherwise they lie half the width apart.
  bool interleaved;
  // Of x. With 2, it is [batch, position, head, width].
  int64_t head_axis = 1;
};
Expression Rotate(const RotaryOperands& operands);

// Refuses the node if it has any of the inputs that have these names, from index `first` on.
void RefuseInputs(OnnxNode& node, size_t first, std::initializer_list<std::string_view> names);
// Refuses the node unless each of these attributes is 0 or absent.
void RefuseFlags(OnnxNode& node, std::initializer_list<std::string_view> names);

// Where a node has its optional inputs. An index beyond its inputs stands for one that it lacks.
struct ProjectedAttentionInputs {
  size_t mask, past, attention_bias;
};
// All of com.microsoft.Attention after its first product and bias, which give `projections`:
// [batch, position, queries and keys and values]. It takes the node's attributes, adds the output
// `present` and returns the first output.
Expression AttendToProjections(OnnxNode& node, Expression projections,
                               const ProjectedAttentionInputs& inputs);

}  // namespace quern::onnx_import
