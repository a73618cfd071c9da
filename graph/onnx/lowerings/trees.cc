// The three tree ensembles of ai.onnx.ml, each read into a Forest.
#include <algorithm>
#include <cmath>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "graph/onnx/lowerings/forest.h"
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/scores.h"

namespace quern::onnx_import {
namespace {

Floats ReadTensorNumbers(OnnxNode& node, const std::string& name) {
  const std::optional<Tensor> tensor = node.Take<Tensor>(name);
  if (!tensor) return {};
  if (tensor->type().data_type == DataType::kUint8)
    return {tensor->values<uint8_t>().begin(), tensor->values<uint8_t>().end()};
  const std::optional<Floats> numbers = KnownNumbers(node.Wrap(node.EmitConstant(*tensor)));
  if (!numbers) node.Fail(InvalidArgument("attribute '", name, "' has the wrong type"));
  return numbers.value_or(Floats());
}

// The older operators have a second attribute for numbers that need float64.
Floats ReadEitherNumbers(OnnxNode& node, const std::string& name) {
  return node.HasAttribute(name + "_as_tensor") ? ReadTensorNumbers(node, name + "_as_tensor")
                                                : ReadFloats(node, name);
}

bool HaveOneLength(OnnxNode& node, std::string_view prefix, std::initializer_list<size_t> lengths) {
  if (std::ranges::min(lengths) != std::ranges::max(lengths))
    node.Fail(InvalidArgument("the attributes ", prefix, "* must have one length"));
  return node.status().ok();
}

Dims ReadNanRoutes(OnnxNode& node, size_t count) {
  const Dims given = node.Ints("nodes_missing_value_tracks_true");
  return given.empty() ? Dims(count) : given;
}

// In the older operators, nodes have numbers within their trees, and leaves are nodes too. The
// attributes of the votes begin with `prefix`.
Forest ReadNumberedForest(OnnxNode& node, const std::string& prefix, int64_t targets) {
  static constexpr std::string_view kRelations[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                    "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  node.Ignore("nodes_hitrates");  // These two are hints for speed.
  node.Ignore("nodes_hitrates_as_tensor");
  const auto modes = node.Take<OnnxNode::Texts>("nodes_modes").value_or(OnnxNode::Texts());
  const Dims trees = node.Ints("nodes_treeids"), numbers = node.Ints("nodes_nodeids"),
             features = node.Ints("nodes_featureids"), if_true = node.Ints("nodes_truenodeids"),
             if_false = node.Ints("nodes_falsenodeids"), nans = ReadNanRoutes(node, trees.size()),
             vote_trees = node.Ints(prefix + "treeids"), vote_nodes = node.Ints(prefix + "nodeids"),
             vote_targets = node.Ints(prefix + "ids");
  const Floats values = ReadEitherNumbers(node, "nodes_values"),
               weights = ReadEitherNumbers(node, prefix + "weights");
  Forest forest{.targets = targets};
  if (!HaveOneLength(node, "nodes_",
                     {modes.size(), trees.size(), numbers.size(), features.size(), if_true.size(),
                      if_false.size(), nans.size(), values.size()}) ||
      !HaveOneLength(node, prefix,
                     {vote_trees.size(), vote_nodes.size(), vote_targets.size(), weights.size()})) {
    return forest;
  }

  absl::flat_hash_map<std::pair<int64_t, int64_t>, Forest::Link> links;
  std::set<int64_t> rooted;
  int64_t leaf_count = 0, question_count = 0;
  for (size_t i = 0; i < trees.size(); ++i) {
    const bool is_leaf = modes[i] == "LEAF";
    const Forest::Link link{is_leaf, is_leaf ? leaf_count++ : question_count++};
    if (!links.try_emplace(std::pair(trees[i], numbers[i]), link).second)
      node.Fail(InvalidArgument("tree ", trees[i], " lists node ", numbers[i], " twice"));
    if (rooted.insert(trees[i]).second) forest.roots.push_back(link);
  }
  const auto find = [&](int64_t tree, int64_t number) {
    if (const auto found = links.find({tree, number}); found != links.end()) return found->second;
    node.Fail(InvalidArgument("tree ", tree, " has no node ", number));
    return Forest::Link{};
  };
  for (size_t i = 0; i < trees.size() && node.status().ok(); ++i) {
    if (modes[i] == "LEAF") continue;
    const auto relation = std::ranges::find(kRelations, modes[i]) - std::begin(kRelations);
    if (relation == std::ssize(kRelations))
      node.Fail(InvalidArgument("unknown mode '", absl::CHexEscape(modes[i]), "' in nodes_modes"));
    forest.questions.push_back({features[i], static_cast<Forest::Relation>(relation),
                                Floats{values[i]}, nans[i] != 0, find(trees[i], if_true[i]),
                                find(trees[i], if_false[i])});
  }
  forest.leaves.resize(leaf_count);
  for (size_t i = 0; i < weights.size() && node.status().ok(); ++i) {
    const Forest::Link link = find(vote_trees[i], vote_nodes[i]);
    if (link.is_leaf) forest.leaves[link.index].push_back({vote_targets[i], weights[i]});
  }
  return forest;
}

// In TreeEnsemble, links are positions in the lists of nodes and of leaves.
Forest ReadIndexedForest(OnnxNode& node) {
  node.Ignore("nodes_hitrates");
  const Dims features = node.Ints("nodes_featureids"), if_true = node.Ints("nodes_truenodeids"),
             if_false = node.Ints("nodes_falsenodeids"), true_ends = node.Ints("nodes_trueleafs"),
             false_ends = node.Ints("nodes_falseleafs"),
             nans = ReadNanRoutes(node, features.size()), targets = node.Ints("leaf_targetids");
  const Floats modes = ReadTensorNumbers(node, "nodes_modes"),
               values = ReadTensorNumbers(node, "nodes_splits"),
               members = ReadTensorNumbers(node, "membership_values"),
               weights = ReadTensorNumbers(node, "leaf_weights");
  Forest forest{.targets = node.Int("n_targets", 0)};
  for (int64_t root : node.Ints("tree_roots")) forest.roots.push_back({false, root});
  if (!HaveOneLength(node, "nodes_",
                     {features.size(), if_true.size(), if_false.size(), true_ends.size(),
                      false_ends.size(), nans.size(), modes.size(), values.size()}) ||
      !HaveOneLength(node, "leaf_", {targets.size(), weights.size()})) {
    return forest;
  }
  auto member = members.begin();
  for (size_t i = 0; i < features.size(); ++i) {
    if (!(modes[i] >= 0 && modes[i] <= static_cast<int>(Forest::Relation::kMember))) {
      node.Fail(InvalidArgument("unknown mode ", modes[i], " in nodes_modes"));
      return forest;
    }
    const auto relation = static_cast<Forest::Relation>(static_cast<int>(modes[i]));
    Floats own = {values[i]};
    if (relation == Forest::Relation::kMember) {
      if (member == members.end()) node.Fail(InvalidArgument("membership_values has too few sets"));
      const auto end = std::find_if(member, members.end(), [](double x) { return std::isnan(x); });
      own.assign(member, end);
      member = end == members.end() ? end : end + 1;
    }
    forest.questions.push_back({features[i], relation, std::move(own), nans[i] != 0,
                                Forest::Link{true_ends[i] != 0, if_true[i]},
                                Forest::Link{false_ends[i] != 0, if_false[i]}});
  }
  for (size_t i = 0; i < weights.size(); ++i)
    forest.leaves.push_back({Forest::Vote{targets[i], weights[i]}});
  return forest;
}

// Integers are compared as float32, as in ONNX Runtime.
Expression ForestScores(OnnxNode& node, const Forest& forest, const std::string& aggregate,
                        const Floats& base) {
  const Expression given = AsStored(SampleRows(node));
  const Expression rows = IsFloat(given.data_type()) ? given : given.To(DataType::kFloat32);
  Expression scores = CountVotes(node, rows, forest, aggregate == "AVERAGE" ? "SUM" : aggregate);
  if (aggregate == "AVERAGE") scores = scores / forest.roots.size();
  if (base.empty()) return scores;
  return scores + FloatTable(node, "base_values", base, {rows.data_type(), {forest.targets}});
}

ValueId TreeEnsemble(OnnxNode& node) {
  static constexpr const char* kAggregates[] = {"AVERAGE", "SUM", "MIN", "MAX"};
  const int64_t aggregate = node.Int("aggregate_function", 1),
                transform = node.Int("post_transform", 0);
  if (aggregate < 0 || aggregate >= std::ssize(kAggregates))
    return node.Fail(InvalidArgument("unknown aggregate_function ", aggregate));
  if (transform < 0 || transform > static_cast<int>(PostTransform::kProbit))
    return node.Fail(InvalidArgument("unknown post_transform ", transform));
  return PostTransformed(ForestScores(node, ReadIndexedForest(node), kAggregates[aggregate], {}),
                         static_cast<PostTransform>(transform))
      .To(node.Input(0).data_type());
}

ValueId TreeEnsembleRegressor(OnnxNode& node) {
  const Forest forest = ReadNumberedForest(node, "target_", node.Int("n_targets", 0));
  const Expression scores = ForestScores(
      node, forest, node.Choice("aggregate_function", "SUM", {"AVERAGE", "SUM", "MIN", "MAX"}),
      ReadEitherNumbers(node, "base_values"));
  return PostTransformed(scores, ReadPostTransform(node)).To(DataType::kFloat32);
}

ValueId TreeEnsembleClassifier(OnnxNode& node) {
  const Dims labels = ReadClassLabels(node, "classlabels_int64s");
  const Forest forest = ReadNumberedForest(node, "class_", std::ssize(labels));
  const PostTransform transform = ReadPostTransform(node);
  std::set<int64_t> voted;
  bool are_chances = true;
  for (const std::vector<Forest::Vote>& leaf : forest.leaves) {
    for (const Forest::Vote& vote : leaf) {
      voted.insert(vote.target);
      are_chances &= vote.weight >= 0;
    }
  }
  // With two classes, exporters keep only the score of the second, usually in the first's place.
  const bool has_one_score = labels.size() == 2 && voted.size() == 1;
  Floats base = ReadEitherNumbers(node, "base_values");
  const bool fills_in_other = has_one_score && voted.contains(0) && base.size() < 2;
  if (labels.size() == 2 && base.size() == 1) base.push_back(0);
  if (has_one_score && voted.contains(0) && base.size() == 2) base[1] = 0;

  const Expression scores = ForestScores(node, forest, "SUM", base);
  if (!has_one_score) {
    node.AddOutput(PostTransformed(scores, transform).To(DataType::kFloat32));
    return BestLabels(scores, labels);
  }
  const Expression second = voted.contains(0) ? scores.Part(1, 0, 1) : scores.Part(1, 1, 2);
  const double total = are_chances ? 1 : 0;
  node.AddOutput(
      (fills_in_other ? BothScores(second, total, transform) : PostTransformed(scores, transform))
          .To(DataType::kFloat32));
  return EitherLabel(Less(total / 2, second), labels[0], labels[1]);
}

}  // namespace

void AddTrees(LoweringTable& table) {
  table["ai.onnx.ml.TreeEnsemble"] = TreeEnsemble;
  table["ai.onnx.ml.TreeEnsembleClassifier"] = TreeEnsembleClassifier;
  table["ai.onnx.ml.TreeEnsembleRegressor"] = TreeEnsembleRegressor;
}

}  // namespace quern::onnx_import
