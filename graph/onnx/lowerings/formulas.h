// What several lowerings are made of.
#pragma once

#include <limits>

#include "graph/ir/expression.h"

namespace quern::onnx_import {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// For the steps of a formula: 16-bit floats become float32, and integers float64.
Expression Widened(Expression x);
// A 16-bit float as its type holds it, even on a device that works wider. The result is float32.
// Other types stay as they are.
Expression AsStored(Expression x);

// Whether x is an integer and the number is whole, so that their arithmetic can be exact.
bool KeepsIntegers(Expression x, double number);

// The elements of a constant float, int32 or int64 tensor.
std::optional<Floats> KnownNumbers(Expression x);

Expression Power(Expression x, double exponent);
Expression LeakyRelu(Expression x, double alpha);
Expression LogSoftmax(Expression input, int64_t axis);

// Given a sum of squares, which may have overflowed or vanished: a power of two by which to
// multiply the terms so that it does neither.
Expression SafeFactor(Expression sum_of_squares);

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
