// The linear models and support vector machines of ai.onnx.ml. They work in float32.
#include <algorithm>
#include <numeric>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/scores.h"

namespace quern::onnx_import {
namespace {

Expression FloatRows(OnnxNode& node) { return SampleRows(node).To(DataType::kFloat32); }

// The attribute's numbers as a matrix with this many rows.
Expression MatrixOf(OnnxNode& node, std::string_view name, const Floats& numbers, int64_t rows,
                    DataType type = DataType::kFloat32) {
  return FloatTable(node, name, numbers,
                    {type, {rows, std::ssize(numbers) / std::max<int64_t>(rows, 1)}});
}

Expression VectorOf(OnnxNode& node, std::string_view name, int64_t count) {
  return FloatTable(node, name, ReadFloats(node, name), {DataType::kFloat32, {count}});
}

Expression DotProducts(Expression rows, Expression vectors) {
  return MatrixProduct(rows, vectors.Transpose({1, 0}));
}

Expression LinearScores(OnnxNode& node, const Floats& coefficients, int64_t count) {
  return DotProducts(FloatRows(node), MatrixOf(node, "coefficients", coefficients, count));
}

Expression WithIntercepts(OnnxNode& node, int64_t count, const Floats& intercepts) {
  const Expression scores = LinearScores(node, ReadFloats(node, "coefficients"), count);
  if (intercepts.empty()) return scores;
  return scores + FloatTable(node, "intercepts", intercepts, {DataType::kFloat32, {count}});
}

ValueId LinearRegressor(OnnxNode& node) {
  return PostTransformed(
      WithIntercepts(node, node.Int("targets", 1), ReadFloats(node, "intercepts")),
      ReadPostTransform(node));
}

ValueId LinearClassifier(OnnxNode& node) {
  node.Ignore("multi_class");  // It tells how the model was trained.
  const Dims labels = ReadClassLabels(node, "classlabels_ints");
  const Floats intercepts = ReadFloats(node, "intercepts");
  const PostTransform transform = ReadPostTransform(node);
  const bool has_one_score = labels.size() == 2 && intercepts.size() == 1;
  const Expression scores =
      WithIntercepts(node, has_one_score ? 1 : std::ssize(labels), intercepts);
  if (has_one_score) {
    node.AddOutput(BothScores(scores, 1, transform));
    return EitherLabel(Less(0, scores), labels[0], labels[1]);
  }
  node.AddOutput(PostTransformed(scores, transform));
  return labels.size() == 1 ? EitherLabel(Less(0, scores), 0, 1) : BestLabels(scores, labels);
}

// How alike a sample and a support vector are.
class SupportKernel {
 public:
  explicit SupportKernel(OnnxNode& node)
      : node_(node),
        kind_(node.Choice("kernel_type", "LINEAR", {"LINEAR", "POLY", "RBF", "SIGMOID"})),
        vectors_(ReadFloats(node, "support_vectors")) {
    const Floats parameters = ReadFloats(node, "kernel_params");
    if (parameters.size() == 3) {
      gamma_ = parameters[0];
      offset_ = parameters[1];
      degree_ = parameters[2];
    } else if (!parameters.empty()) {
      node.Fail(InvalidArgument("expected 3 kernel_params, got ", parameters.size()));
    }
  }

  // A column for each of the support vectors, of which there must be some.
  Expression Apply(int64_t count) const {
    if (vectors_.empty() || std::ssize(vectors_) % count != 0) {
      return node_.Refuse(InvalidArgument("cannot cut the ", vectors_.size(),
                                          " numbers of support_vectors into ", count, " vectors"));
    }
    if (kind_ == "RBF") return Radial(count);
    const Expression products =
        DotProducts(FloatRows(node_), MatrixOf(node_, "support_vectors", vectors_, count));
    if (kind_ == "LINEAR") return products;
    const Expression scaled = products * gamma_ + offset_;
    return kind_ == "POLY" ? Power(scaled, degree_) : scaled.Apply("TANH");
  }

 private:
  // A matrix product gives the distances as |x|² + |v|² - 2 x·v, which cancels far from the origin.
  // So the origin moves to the vectors' mean, and float64 takes over if they are still far from it.
  Expression Radial(int64_t count) const {
    // The exponent is then off by about 10⁻⁵ at most in float32.
    constexpr double kLargestSafeTerm = 32;
    const int64_t width = std::ssize(vectors_) / count;
    Floats mean(width), moved = vectors_, terms(count);
    for (size_t i = 0; i < moved.size(); ++i)
      mean[i % width] += moved[i] / static_cast<double>(count);
    for (size_t i = 0; i < moved.size(); ++i) {
      moved[i] -= static_cast<float>(mean[i % width]);
      terms[i / width] += gamma_ * moved[i] * moved[i];
      moved[i] *= 2 * gamma_;
    }
    const DataType type =
        std::ranges::max(terms) > kLargestSafeTerm ? DataType::kFloat64 : DataType::kFloat32;
    const Expression rows = FloatRows(node_);
    // Unlike broadcasting, the reshape refuses a single feature.
    const Expression x = rows.Reshape({rows.Extent(0), node_.List({width})}).To(type) -
                         MatrixOf(node_, "support_vectors", mean, 1).To(type);
    const Expression own_terms = x.Reduce("SUM_SQR", {1}) * gamma_;
    const Expression exponents =
        DotProducts(x, MatrixOf(node_, "support_vectors", moved, count, type)) -
        MatrixOf(node_, "support_vectors", terms, 1, type) - own_terms;
    return exponents.To(DataType::kFloat32).Apply("EXP");
  }

  OnnxNode& node_;
  const std::string kind_;
  const Floats vectors_;
  double gamma_ = 0, offset_ = 0, degree_ = 0;
};

ValueId SvmRegressor(OnnxNode& node) {
  if (ReadPostTransform(node) != PostTransform::kNone)
    return node.Fail(Unimplemented("a post_transform is not supported"));
  const SupportKernel kernel(node);
  const int64_t count = node.Int("n_supports", 0);
  const Floats coefficients = ReadFloats(node, "coefficients");
  const Expression sums =
      count > 0 ? DotProducts(kernel.Apply(count), MatrixOf(node, "coefficients", coefficients, 1))
                : LinearScores(node, coefficients, 1);
  const Expression scores = sums + VectorOf(node, "rho", 1);
  return node.Flag("one_class") ? Less(0, scores).Select(scores.Scalar(1), scores.Scalar(-1))
                                : scores;
}

// Each class meets each other in a duel. Duels are listed as (0, 1), (0, 2), ... (1, 2), ...
struct Duels {
  explicit Duels(int64_t classes) : of_each_class(classes * (classes - 1)) {
    const int64_t count = classes * (classes - 1) / 2;
    for (int64_t first = 0, duel = 0; first < classes; ++first) {
      for (int64_t second = first + 1; second < classes; ++second, ++duel) {
        of_each_class[first_sides.emplace_back(first * (classes - 1) + second - 1)] = duel;
        of_each_class[second_sides.emplace_back(second * (classes - 1) + first)] = count + duel;
      }
    }
  }

  // These two point into a matrix that has a row for each class, with a place for each opponent.
  Dims first_sides, second_sides;
  // That matrix, with the number of each duel, plus their count where the class is the second.
  Dims of_each_class;
};

// `sizes` has the number of support vectors of each class.
ValueId ClassifyByDuels(OnnxNode& node, const Dims& labels, const Dims& sizes) {
  const int64_t classes = std::ssize(labels), count = classes * (classes - 1) / 2;
  if (classes < 2 || sizes.size() != labels.size() || std::ranges::min(sizes) < 0 ||
      std::ranges::max(sizes) > kMaxExtent) {
    return node.Fail(InvalidArgument("expected vectors_per_class for two or more classes"));
  }
  const int64_t vectors = std::reduce(sizes.begin(), sizes.end());
  const Expression likenesses = SupportKernel(node).Apply(vectors);
  const Expression coefficients = FloatTable(node, "coefficients", ReadFloats(node, "coefficients"),
                                             {DataType::kFloat32, {classes - 1, vectors}});
  const Expression offsets = VectorOf(node, "rho", count);
  // From here on, the file's size bounds the number of duels.
  if (!node.status().ok()) return offsets;

  std::vector<Expression> parts;
  for (int64_t begin = 0; const int64_t size : sizes) {
    parts.push_back(DotProducts(likenesses.Part(1, begin, begin + size),
                                coefficients.Part(1, begin, begin + size)));
    begin += size;
  }
  const Duels duels(classes);
  const Expression sides = Concatenate(parts, 1);
  const Expression margins = sides.Gather(node.List(duels.first_sides), 1) +
                             sides.Gather(node.List(duels.second_sides), 1) + offsets;

  const PostTransform transform = ReadPostTransform(node);
  const Floats slopes = ReadFloats(node, "prob_a"), shifts = ReadFloats(node, "prob_b");
  if (!slopes.empty() || !shifts.empty()) {
    const TensorType type{DataType::kFloat32, {count}};
    const Expression odds = margins * FloatTable(node, "prob_a", slopes, type) +
                            FloatTable(node, "prob_b", shifts, type);
    node.AddOutput(PostTransformed(
        (-odds).Apply("SIGMOID").Emit("CouplePairs", {}, {{"classes", Dims{classes}}}), transform));
  } else if (classes == 2) {
    node.AddOutput(BothScores(margins, transform == PostTransform::kNone ? 0 : 1, transform));
  } else {
    node.AddOutput(PostTransformed(margins, transform));
  }
  if (classes == 2) return EitherLabel(Less(0, margins), labels[1], labels[0]);
  const Expression wins = Less(0, margins).To(DataType::kFloat32);
  const Expression places =
      node.List(duels.of_each_class).Reshape({node.List({classes, classes - 1})});
  return BestLabels(
      Concatenate({wins, 1 - wins}, 1).Gather(places, 1).Reduce("SUM", {2}).Squeeze({2}), labels);
}

ValueId SvmClassifier(OnnxNode& node) {
  const Dims labels = ReadClassLabels(node, "classlabels_ints"),
             sizes = node.Ints("vectors_per_class");
  if (std::ranges::any_of(sizes, [](int64_t size) { return size != 0; }))
    return ClassifyByDuels(node, labels, sizes);
  // Without support vectors the model is linear, whichever kernel it names.
  node.Ignore("kernel_type");
  node.Ignore("kernel_params");
  const Floats coefficients = ReadFloats(node, "coefficients"), offsets = ReadFloats(node, "rho");
  if (offsets.empty()) return node.Fail(InvalidArgument("attribute 'rho' is missing"));
  const Expression scores = LinearScores(node, coefficients, std::ssize(labels)) + offsets[0];
  node.AddOutput(PostTransformed(scores, ReadPostTransform(node)));
  if (labels.size() != 2) return BestLabels(scores, labels);
  const Expression best = scores.Reduce("MAX", {1});
  const bool are_chances = std::ranges::all_of(coefficients, [](double x) { return x >= 0; });
  const Expression is_sure = are_chances ? AtMost(0.5, best) : Less(0, best);
  return EitherLabel(is_sure.Apply("OR", {Less(scores.Part(1, 0, 1), best)}), labels[0], labels[1]);
}

}  // namespace

void AddLinearModels(LoweringTable& table) {
  table["ai.onnx.ml.LinearClassifier"] = LinearClassifier;
  table["ai.onnx.ml.LinearRegressor"] = LinearRegressor;
  table["ai.onnx.ml.SVMClassifier"] = SvmClassifier;
  table["ai.onnx.ml.SVMRegressor"] = SvmRegressor;
}

}  // namespace quern::onnx_import
