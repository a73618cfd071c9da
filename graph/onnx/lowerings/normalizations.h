// What the normalizations are made of.
#pragma once

#include <functional>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// The variance comes from the centred values, because E[x²] - E[x]² cancels when the mean is large.
// Along the last axis, these are the steps that RecognizeBlocks turns into one kernel.
struct Moments {
  // Unless it `centres`, the mean counts as 0, as in RMS normalization.
  Moments(Expression input, const Dims& axes, bool centres = true)
      : x(Widened(input)),
        mean(centres ? x.Reduce("MEAN", axes) : x.Scalar(0)),
        centred(centres ? x - mean : x),
        variance((centred * centred).Reduce("MEAN", axes)) {}

  Expression InverseDeviation(double epsilon) const {
    return 1 / (variance + epsilon).Apply("SQRT");
  }

  Expression x, mean, centred, variance;
};

// For x of [N, C, ...]. The scale and the bias are lists for the channels or for the groups. With 0
// groups, each channel is its own. The result has at least the precision of float32.
Expression NormalizeGroups(Expression x, Expression scale, Expression bias, int64_t groups,
                           double epsilon);

struct Embeddings {
  // The inputs that hold the tables.
  enum Table { kWords = 2, kPositions = 3, kSegments = 4 };

  // Gives the floats in these rows of that table.
  std::function<Expression(Table table, Expression rows)> look_up;
  Expression gamma, beta;
  // Where the node has its optional position_ids. Any index beyond its inputs stands for none.
  size_t positions_input;
};
// All of com.microsoft.EmbedLayerNormalization but for how its tables are stored. The ids are
// inputs 0 and 1, and the mask is input 7. It takes the node's attributes, adds the outputs
// `mask_index` and `embedding_sum`, and returns the first output.
Expression EmbedAndNormalize(OnnxNode& node, const Embeddings& embeddings);

}  // namespace quern::onnx_import
