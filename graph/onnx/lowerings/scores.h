// What the classifiers and regressors of ai.onnx.ml share. Its definitions leave much open, and
// exporters are tested against ONNX Runtime, so these do as that does.
#pragma once

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// Numbered as TreeEnsemble's attribute is.
enum class PostTransform { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

PostTransform ReadPostTransform(OnnxNode& node);
// For a matrix whose number of columns is known.
Expression PostTransformed(Expression scores, PostTransform transform);
// The scores of two classes, from one column with that of the second. Unless the transform is
// logistic, they add up to `total`.
Expression BothScores(Expression second, double total, PostTransform transform);

Dims ReadClassLabels(OnnxNode& node, std::string_view name);
// A vector with the label of each row's first greatest score.
Expression BestLabels(Expression scores, const Dims& labels);
// Given a column of bools.
Expression EitherLabel(Expression is_second, int64_t first, int64_t second);

// Input 0 as a matrix with a row for each sample.
Expression SampleRows(OnnxNode& node);
// An attribute that may be absent.
Floats ReadFloats(OnnxNode& node, std::string_view name);
// A constant of a float type. It fails the node, naming the attribute, if the numbers do not fill
// the shape.
Expression FloatTable(OnnxNode& node, std::string_view name, const Floats& numbers,
                      const TensorType& type);

}  // namespace quern::onnx_import
