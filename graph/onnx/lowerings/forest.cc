#include "graph/onnx/lowerings/forest.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/scores.h"

namespace quern::onnx_import {
namespace {

// The answer to any question changes at a few bounds along the number line. So a binary search
// with `x > bound` gives it, and the kernel needs no other comparison.
class AnswerBounds {
 public:
  AnswerBounds(const Forest::Question& question, DataType type)
      : is_single_(type == DataType::kFloat32) {
    using enum Forest::Relation;
    const Forest::Relation relation = question.relation;
    std::set<double> values;
    for (double value : question.values) {
      if (!std::isnan(value)) values.insert(value);
    }
    first_answer_ =
        relation == kUnequal || (!values.empty() && (relation == kAtMost || relation == kLess));
    for (double value : values) {
      if (relation != kAtMost && relation != kGreater) ChangeAt(value);
      if (relation != kLess && relation != kAtLeast) bounds_.push_back(RoundedDown(value));
    }
    // No number exceeds this one, but NaN may still need the other answer.
    if (bounds_.empty()) bounds_.push_back(kInfinity);
    nan_interval_ = (question.nan_is_true || relation == kUnequal) == first_answer_ ? 0 : 1;
  }

  // Interval i ends at bound i, and includes it.
  const Floats& bounds() const { return bounds_; }
  bool AnswerIn(int64_t interval) const { return first_answer_ == (interval % 2 == 0); }
  int64_t nan_interval() const { return nan_interval_; }

 private:
  // The greatest number of the type that does not exceed the value.
  double RoundedDown(double value) const {
    if (!is_single_ || std::isinf(value)) return value;
    constexpr double kLargest = std::numeric_limits<float>::max();
    const auto near = static_cast<float>(std::clamp(value, -kLargest, kLargest));
    return near <= value ? near : std::nextafter(near, -std::numeric_limits<float>::infinity());
  }

  void ChangeAt(double value) {
    if (value == -kInfinity) {
      first_answer_ = !first_answer_;
    } else {
      bounds_.push_back(RoundedDown(std::nextafter(value, -kInfinity)));
    }
  }

  bool is_single_, first_answer_;
  Floats bounds_;
  int64_t nan_interval_;
};

absl::Status CheckForest(const Forest& forest) {
  absl::Status status;
  const auto check = [&](std::string_view what, int64_t index, int64_t count) {
    if (index < 0 || index >= count)
      status.Update(InvalidArgument("there is no ", what, " ", index));
  };
  const auto check_link = [&](Forest::Link link) {
    if (link.is_leaf) return check("leaf", link.index, std::ssize(forest.leaves));
    check("node", link.index, std::ssize(forest.questions));
  };
  std::ranges::for_each(forest.roots, check_link);
  for (const Forest::Question& question : forest.questions) {
    check("feature", question.feature, kMaxExtent);
    check_link(question.if_true);
    check_link(question.if_false);
  }
  for (const std::vector<Forest::Vote>& leaf : forest.leaves) {
    for (const Forest::Vote& vote : leaf) check("class or target", vote.target, forest.targets);
  }
  return status;
}

// Each question comes before those that it leads to, and a tree's stay together. Those on a cycle
// are left out.
Dims OrderQuestions(const Forest& forest) {
  Dims parents(forest.questions.size()), ready, order;
  for (const Forest::Question& question : forest.questions) {
    for (const Forest::Link link : {question.if_true, question.if_false}) {
      if (!link.is_leaf) ++parents[link.index];
    }
  }
  for (int64_t i = std::ssize(parents) - 1; i >= 0; --i) {
    if (parents[i] == 0) ready.push_back(i);
  }
  while (!ready.empty()) {
    const Forest::Question& question = forest.questions[order.emplace_back(ready.back())];
    ready.pop_back();
    for (const Forest::Link link : {question.if_false, question.if_true}) {
      if (!link.is_leaf && --parents[link.index] == 0) ready.push_back(link.index);
    }
  }
  return order;
}

// docs/graph-format.md describes the tables.
class ForestTables {
 public:
  ForestTables(const Forest& forest, const Dims& order, DataType type, bool sums)
      : first_splits_(forest.questions.size()) {
    for (const std::vector<Forest::Vote>& leaf : forest.leaves) AddLeaf(leaf, forest.targets, sums);
    std::vector<AnswerBounds> answers;
    answers.reserve(order.size());
    for (int64_t count = 0; const int64_t i : order) {
      first_splits_[i] = count;
      count += std::ssize(answers.emplace_back(forest.questions[i], type).bounds());
    }
    for (size_t i = 0; i < order.size(); ++i)
      AddSearch(forest.questions[order[i]], answers[i], 0, std::ssize(answers[i].bounds()));
    for (const Forest::Link root : forest.roots) roots.push_back(Encoded(root, -1));
  }

  Dims roots, splits, votes;
  Floats thresholds, weights;

 private:
  void AddLeaf(std::vector<Forest::Vote> leaf, int64_t targets, bool sums) {
    // Most leaves of a random forest vote for one class, and list all the others with zeros.
    if (sums) std::erase_if(leaf, [](const Forest::Vote& vote) { return vote.weight == 0; });
    if (leaf.empty()) leaf.push_back({targets, 0});
    first_votes_.push_back(std::ssize(weights));
    for (const Forest::Vote& vote : leaf) {
      votes.insert(votes.end(), {vote.target, &vote == &leaf.back() ? 0 : 1});
      weights.push_back(vote.weight);
    }
  }

  int64_t Encoded(Forest::Link link, int64_t from) const {
    return link.is_leaf ? -first_votes_[link.index] : first_splits_[link.index] - from;
  }

  // Among the intervals from `first` to `last`.
  void AddSearch(const Forest::Question& question, const AnswerBounds& answers, int64_t first,
                 int64_t last) {
    if (first == last) return;
    const int64_t middle = std::midpoint(first, last), own = std::ssize(thresholds);
    const auto exit = [&](int64_t interval) {
      return Encoded(answers.AnswerIn(interval) ? question.if_true : question.if_false, own);
    };
    thresholds.push_back(answers.bounds()[middle]);
    splits.insert(splits.end(), {question.feature, first == middle ? exit(first) : 1,
                                 middle + 1 == last ? exit(last) : 1 + middle - first,
                                 answers.nan_interval() > middle ? 1 : 0});
    AddSearch(question, answers, first, middle);
    AddSearch(question, answers, middle + 1, last);
  }

  Dims first_votes_, first_splits_;
};

}  // namespace

Expression CountVotes(OnnxNode& node, Expression rows, const Forest& forest,
                      const std::string& mode) {
  if (!node.status().ok()) return rows;
  if (const absl::Status checked = CheckForest(forest); !checked.ok()) return node.Refuse(checked);
  const Dims order = OrderQuestions(forest);
  if (order.size() != forest.questions.size())
    return node.Refuse(InvalidArgument("the nodes of a tree form a cycle"));
  const DataType type = rows.data_type();
  const ForestTables tables(forest, order, type, mode == "SUM");
  const int64_t splits = std::ssize(tables.thresholds), votes = std::ssize(tables.weights);
  const auto integers = [&](const Dims& values, Dims shape) {
    absl::StatusOr<Tensor> table = Tensor::FromInts({DataType::kInt32, std::move(shape)}, values);
    return table.ok() ? node.EmitConstant(*std::move(table)) : node.Fail(table.status());
  };
  return rows.Emit(
      "TreeEnsemble",
      {integers(tables.roots, {std::ssize(tables.roots)}), integers(tables.splits, {splits, 4}),
       FloatTable(node, "thresholds", tables.thresholds, {type, {splits}}),
       integers(tables.votes, {votes, 2}),
       FloatTable(node, "weights", tables.weights, {type, {votes}})},
      {{"mode", mode}, {"targets", Dims{forest.targets}}});
}

}  // namespace quern::onnx_import
