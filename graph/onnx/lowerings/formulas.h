// What several lowerings are made of.
#pragma once

#include <limits>

#include "graph/ir/expression.h"

namespace quern::onnx_import {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// For the steps of a formula: 16-bit floats become float32, and integers float64.
Expression Widened(Expression x);
Expression Power(Expression x, double exponent);
Expression LeakyRelu(Expression x, double alpha);

// From 0 to before the extent, as int64. Those that count from the end are resolved, and any out of
// range fails the run.
Expression CheckedIndices(Expression indices, Expression extent);
Expression GatherElements(Expression data, Expression indices, int64_t axis);
// For each element of a matrix with this list of two extents, its column less its row.
Expression Diagonals(Expression extents);

// These two take a list that need not be constant.
Expression WithoutAxes(Expression x, Expression axes);
Expression WithAxes(Expression x, Expression axes);

// For stacks of matrices of floats or integers.
Expression MatrixProduct(Expression left, Expression right);

}  // namespace quern::onnx_import
