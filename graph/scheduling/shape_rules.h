// How a stage's extents and layouts follow from its signature, learnt from one sample of it.
//
// Whatever is equal in the sample gets one number, and each distinct way of working one thing out
// from others is one rule. The layers of a network repeat, so a few hundred rules stand for
// thousands of nodes. Another signature can use the sample's schedule if the rules still agree on
// everything that they agreed on in the sample. Shapes::Bind checks that as it applies them.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/graph.h"

namespace quern {

// All that a stage's plan depends on.
struct StageSignature {
  std::vector<Dims> shapes;
  // The data of the inputs that decide shapes, by position.
  std::map<size_t, std::string> data;
  // The inputs that a sequence keeps, which an output may therefore extend in place. Each comes
  // with the axis that lies outermost in its memory.
  std::map<size_t, int64_t> growing;
  // Those of them that lie in the accelerator's memory.
  std::set<size_t> resident;

  auto operator<=>(const StageSignature&) const = default;
};

// A fact is a tensor's type, together with its data if that is known without a kernel.
enum class FactId : uint32_t {};
enum class RuleId : uint32_t {};
enum class LayoutId : uint32_t {};

class ShapeRules {
 public:
  // Nodes that differ only in their constants' data share a rule, unless that data matters.
  FactId AddConstant(const Tensor& constant, bool data_matters);
  // For each input in turn. It fails if the signature does not fit the declaration.
  absl::StatusOr<FactId> AddInput(const Value& declared, const StageSignature& sample);
  // With `evaluates`, the output's data is worked out too if it can be.
  absl::StatusOr<RuleId> AddNode(const Node& node, std::vector<FactId> inputs, bool evaluates);
  // No other value of this fact will do, as for the condition of a branch that was taken.
  void Fix(FactId fact) { fixed_.push_back(fact); }
  // Notes one more tensor with this fact, for Shapes::tensor_bytes.
  void Count(FactId fact) { ++tensor_counts_[Index(fact)]; }

  // Each gives a layout in the sample, and remembers how to find it for other signatures.
  LayoutId Dense(FactId fact, const AxisOrder& order);
  std::optional<LayoutId> View(RuleId node, LayoutId input);
  std::vector<LayoutId> Parts(RuleId node, LayoutId whole);
  std::optional<LayoutId> Reshaped(LayoutId layout, FactId shape);
  LayoutId Combined(FactId shape, LayoutId strides, LayoutId offset);

  // These are the sample's, and stay valid.
  const Value& operator[](FactId id) const { return facts_[Index(id)]; }
  const Layout& operator[](LayoutId id) const { return layouts_[Index(id)]; }
  const Attributes& AttributesOf(RuleId id) const { return node_rules_[Index(id)].inferred; }
  const std::vector<FactId>& OutputsOf(RuleId id) const { return node_rules_[Index(id)].outputs; }

 private:
  friend class Shapes;

  struct InputRule {
    TensorType declared;
    FactId fact;
  };
  struct NodeRule {
    // Completes `attributes`, and gives each output's fact.
    absl::StatusOr<std::vector<Value>> Apply(Attributes& attributes,
                                             std::span<const Value* const> facts) const;

    const Operator* op;
    // Before and after inference, which may spell out what depends on extents.
    Attributes given, inferred;
    std::vector<FactId> inputs, outputs;
    bool evaluates;
  };
  struct LayoutRule {
    enum class Kind { kDense, kView, kParts, kReshaped, kCombined };

    // Empty if no strides can give the result. `from` is the rules themselves, or a Shapes.
    template <typename Source>
    std::vector<Layout> Apply(const ShapeRules& rules, const Source& from) const;

    Kind kind;
    std::optional<FactId> fact;
    std::optional<RuleId> node;
    std::vector<LayoutId> inputs;
    AxisOrder order;
    std::vector<LayoutId> outputs;
  };

  template <typename Id>
  static size_t Index(Id id) {
    return static_cast<size_t>(id);
  }
  static absl::StatusOr<Value> InputFact(const TensorType& declared, size_t position,
                                         const StageSignature& signature);
  FactId Number(Value fact, const std::string& key);
  FactId Number(Value fact);
  std::vector<LayoutId> Add(LayoutRule rule);

  std::deque<Value> facts_;
  std::vector<int64_t> tensor_counts_;
  std::vector<FactId> fixed_;
  std::deque<Layout> layouts_;
  std::vector<InputRule> input_rules_;
  std::deque<NodeRule> node_rules_;
  std::vector<LayoutRule> layout_rules_;
  // From a ByteKey to a position in the lists above.
  absl::flat_hash_map<std::string, uint32_t> fact_numbers_, layout_numbers_, node_rule_numbers_,
      layout_rule_numbers_;
};

// The facts and layouts of one signature. Immutable.
class Shapes {
 public:
  // The sample's. The rules must outlive it.
  explicit Shapes(const ShapeRules& rules) : rules_(&rules) {}

  // Empty if the sample's schedule would not be right for this signature, or if the graph does not
  // take it. Extents of 0 and of 1 must stay as they are, since schedules make use of both. It also
  // gives up once the tensors' total size is seen to be outside these bounds.
  static std::optional<Shapes> Bind(const ShapeRules& rules, const StageSignature& signature,
                                    double min_bytes, double max_bytes);

  const Value& operator[](FactId id) const { return Pick(facts_, id, (*rules_)[id]); }
  const Layout& operator[](LayoutId id) const { return Pick(layouts_, id, (*rules_)[id]); }
  const Attributes& AttributesOf(RuleId id) const {
    return Pick(attributes_, id, rules_->AttributesOf(id));
  }
  // The sum over the tensors that the stage reads and computes, constants apart.
  double tensor_bytes() const;

 private:
  // Each holds only what differs from the sample.
  template <typename T>
  using Changes = std::vector<std::optional<T>>;

  template <typename T, typename Id>
  static bool Differs(const Changes<T>& changes, Id id) {
    return !changes.empty() && changes[ShapeRules::Index(id)].has_value();
  }
  template <typename T, typename Id>
  static const T& Pick(const Changes<T>& changes, Id id, const T& sample) {
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the rules own the sample.
    return Differs(changes, id) ? *changes[ShapeRules::Index(id)] : sample;
  }

  // Records what one rule gives for `id`, or with no `found` that it gives what it did in the
  // sample. Returns whether that fits.
  template <typename T, typename Id>
  bool Settle(Changes<T>& changes, std::vector<bool>& settled, Id id, T* found);
  bool BindFacts(const StageSignature& signature);
  bool BindLayouts();

  const ShapeRules* rules_;
  Changes<Value> facts_;
  Changes<Attributes> attributes_;
  Changes<Layout> layouts_;
};

}  // namespace quern
