#include "graph/scheduling/shape_rules.h"

#include "graph/ir/byte_key.h"
#include "graph/ir/evaluation.h"

namespace quern {
namespace {

bool AreEqual(const Layout& a, const Layout& b) { return a == b; }

bool AreEqual(const Value& a, const Value& b) {
  return a.type == b.type && a.constant.has_value() == b.constant.has_value() &&
         (!a.constant || a.constant->bytes() == b.constant->bytes());
}

bool MayStandFor(const Layout& sample, const Layout& other) {
  return sample.HasNegativeStride() == other.HasNegativeStride();
}

bool MayStandFor(const Value& sample, const Value& other) {
  const auto alike = [](int64_t a, int64_t b) { return a == b || (a > 1 && b > 1); };
  return sample.constant.has_value() == other.constant.has_value() &&
         std::ranges::equal(sample.type.shape, other.type.shape, alike);
}

template <typename Source>
std::vector<const Value*> FactsOf(const std::vector<FactId>& ids, const Source& from) {
  std::vector<const Value*> facts;
  facts.reserve(ids.size());
  for (FactId id : ids) facts.push_back(&from[id]);
  return facts;
}

std::vector<Layout> ListOf(std::optional<Layout> layout) {
  std::vector<Layout> list;
  if (layout) list.push_back(*std::move(layout));
  return list;
}

std::optional<LayoutId> OnlyOne(const std::vector<LayoutId>& ids) {
  return ids.empty() ? std::nullopt : std::optional(ids[0]);
}

}  // namespace

absl::StatusOr<std::vector<Value>> ShapeRules::NodeRule::Apply(
    Attributes& attributes, std::span<const Value* const> facts) const {
  ABSL_ASSIGN_OR_RETURN(std::vector<ValueType> types, InferTypes(*op, {attributes, facts}));
  std::vector<Value> results(types.size());
  for (size_t i = 0; i < types.size(); ++i) results[i].type = std::move(types[i].tensor);
  if (evaluates) results[0].constant = Evaluate(*op, {attributes, facts, results[0].type});
  return results;
}

template <typename Source>
std::vector<Layout> ShapeRules::LayoutRule::Apply(const ShapeRules& rules,
                                                  const Source& from) const {
  if (node) {
    const NodeRule& rule = rules.node_rules_[Index(*node)];
    const std::vector<const Value*> facts = FactsOf(rule.inputs, from);
    const NodeView view{from.AttributesOf(*node), facts, from[rule.outputs[0]].type};
    return kind == Kind::kView ? ListOf(rule.op->view(view, from[inputs[0]]))
                               : rule.op->parts(view, from[inputs[0]]);
  }
  const Dims& shape = from[*fact].type.shape;
  if (kind == Kind::kDense) return ListOf(Layout::Dense(shape, order));
  const Layout& first = from[inputs[0]];
  if (kind == Kind::kCombined)
    return ListOf(Layout(shape, first.strides(), from[inputs[1]].offset()));
  return ListOf(ElementCount(shape) == ElementCount(first.shape()) ? first.Reshaped(shape)
                                                                   : std::nullopt);
}

FactId ShapeRules::Number(Value fact, const std::string& key) {
  const auto [entry, added] = fact_numbers_.try_emplace(key, facts_.size());
  if (added) {
    facts_.push_back(std::move(fact));
    tensor_counts_.push_back(0);
  }
  return FactId{entry->second};
}

FactId ShapeRules::Number(Value fact) {
  ByteKey key;
  key.Add('v').AddType(fact.type.data_type).AddList(fact.type.shape);
  if (fact.constant) key.AddList(fact.constant->bytes());
  return Number(std::move(fact), key.Take());
}

FactId ShapeRules::AddConstant(const Tensor& constant, bool data_matters) {
  // They are numbered apart from other facts, which may equal them in the sample by chance.
  ByteKey key;
  key.Add('c').AddType(constant.type().data_type).AddList(constant.type().shape);
  if (data_matters) {
    const bool is_small = constant.type().elements() <= kMaxEvaluatedElements;
    is_small ? key.AddList(constant.bytes()) : key.Add(&constant.bytes().front());
  }
  return Number(
      {.type = constant.type(), .constant = data_matters ? std::optional(constant) : std::nullopt},
      key.Take());
}

absl::StatusOr<Value> ShapeRules::InputFact(const TensorType& declared, size_t position,
                                            const StageSignature& signature) {
  Value fact{.type = {declared.data_type, signature.shapes[position]}};
  const Dims& shape = fact.type.shape;
  if (!Compatible(declared.shape, shape))
    return InvalidArgument("expected shape ", ToString(declared.shape), ", got ", ToString(shape));
  if (!IsStatic(shape))
    return InvalidArgument("expected every extent to be given, got ", ToString(shape));
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  if (const auto data = signature.data.find(position); data != signature.data.end()) {
    ABSL_ASSIGN_OR_RETURN(fact.constant, Tensor::FromBytes(fact.type, data->second));
  }
  return fact;
}

absl::StatusOr<FactId> ShapeRules::AddInput(const Value& declared, const StageSignature& sample) {
  ABSL_ASSIGN_OR_RETURN(Value fact, InputFact(declared.type, input_rules_.size(), sample),
                        _.SetPrepend() << "input '" << declared.name << "': ");
  return input_rules_.emplace_back(declared.type, Number(std::move(fact))).fact;
}

absl::StatusOr<RuleId> ShapeRules::AddNode(const Node& node, std::vector<FactId> inputs,
                                           bool evaluates) {
  std::string key =
      ByteKey().Add(node.op, evaluates).AddList(inputs).AddAttributes(node.attributes).Take();
  if (const auto known = node_rule_numbers_.find(key); known != node_rule_numbers_.end())
    return RuleId{known->second};
  NodeRule rule{node.op, node.attributes, node.attributes, std::move(inputs), {}, evaluates};
  ABSL_ASSIGN_OR_RETURN(std::vector<Value> results,
                        rule.Apply(rule.inferred, FactsOf(rule.inputs, *this)));
  for (Value& result : results) rule.outputs.push_back(Number(std::move(result)));
  node_rules_.push_back(std::move(rule));
  return RuleId{node_rule_numbers_[std::move(key)] = node_rules_.size() - 1};
}

std::vector<LayoutId> ShapeRules::Add(LayoutRule rule) {
  std::string key = ByteKey()
                        .Add(rule.kind, rule.fact.value_or(FactId()), rule.node.value_or(RuleId()))
                        .AddList(rule.inputs)
                        .AddList(rule.order)
                        .Take();
  if (const auto known = layout_rule_numbers_.find(key); known != layout_rule_numbers_.end())
    return layout_rules_[known->second].outputs;
  for (Layout& layout : rule.Apply(*this, *this)) {
    const auto [entry, added] =
        layout_numbers_.try_emplace(ByteKey().AddLayout(layout).Take(), layouts_.size());
    if (added) layouts_.push_back(std::move(layout));
    rule.outputs.push_back(LayoutId{entry->second});
  }
  // A schedule that does without a view is right even where there could be one.
  if (rule.outputs.empty()) return {};
  layout_rule_numbers_[std::move(key)] = layout_rules_.size();
  return layout_rules_.emplace_back(std::move(rule)).outputs;
}

LayoutId ShapeRules::Dense(FactId fact, const AxisOrder& order) {
  return Add({.kind = LayoutRule::Kind::kDense, .fact = fact, .order = order})[0];
}

std::optional<LayoutId> ShapeRules::View(RuleId node, LayoutId input) {
  return OnlyOne(Add({.kind = LayoutRule::Kind::kView, .node = node, .inputs = {input}}));
}

std::vector<LayoutId> ShapeRules::Parts(RuleId node, LayoutId whole) {
  return Add({.kind = LayoutRule::Kind::kParts, .node = node, .inputs = {whole}});
}

std::optional<LayoutId> ShapeRules::Reshaped(LayoutId layout, FactId shape) {
  return OnlyOne(Add({.kind = LayoutRule::Kind::kReshaped, .fact = shape, .inputs = {layout}}));
}

LayoutId ShapeRules::Combined(FactId shape, LayoutId strides, LayoutId offset) {
  return Add({.kind = LayoutRule::Kind::kCombined, .fact = shape, .inputs = {strides, offset}})[0];
}

template <typename T, typename Id>
bool Shapes::Settle(Changes<T>& changes, std::vector<bool>& settled, Id id, T* found) {
  const size_t index = ShapeRules::Index(id);
  if (settled[index]) return found != nullptr ? AreEqual((*this)[id], *found) : !changes[index];
  settled[index] = true;
  const T& sample = (*rules_)[id];
  if (found == nullptr || AreEqual(sample, *found)) return true;
  return MayStandFor(sample, changes[index].emplace(std::move(*found)));
}

bool Shapes::BindFacts(const StageSignature& signature) {
  facts_.resize(rules_->facts_.size());
  attributes_.resize(rules_->node_rules_.size());
  std::vector<bool> settled(facts_.size());
  for (size_t i = 0; i < rules_->input_rules_.size(); ++i) {
    const auto& [declared, id] = rules_->input_rules_[i];
    absl::StatusOr<Value> fact = ShapeRules::InputFact(declared, i, signature);
    if (!fact.ok() || !Settle(facts_, settled, id, &*fact)) return false;
  }
  const auto differs = [&](FactId id) { return Differs(facts_, id); };
  auto attributes = attributes_.begin();
  for (const ShapeRules::NodeRule& rule : rules_->node_rules_) {
    std::optional<Attributes>& own = *attributes++;
    absl::StatusOr<std::vector<Value>> results = std::vector<Value>();
    if (std::ranges::any_of(rule.inputs, differs)) {
      results = rule.Apply(own.emplace(rule.given), FactsOf(rule.inputs, *this));
      if (!results.ok()) return false;
      if (*own == rule.inferred) own.reset();
    }
    for (size_t i = 0; i < rule.outputs.size(); ++i) {
      if (!Settle(facts_, settled, rule.outputs[i], results->empty() ? nullptr : &(*results)[i]))
        return false;
    }
  }
  return std::ranges::none_of(rules_->fixed_, differs);
}

bool Shapes::BindLayouts() {
  layouts_.resize(rules_->layouts_.size());
  std::vector<bool> settled(layouts_.size());
  const auto fact_differs = [&](FactId id) { return Differs(facts_, id); };
  const auto layout_differs = [&](LayoutId id) { return Differs(layouts_, id); };
  for (const ShapeRules::LayoutRule& rule : rules_->layout_rules_) {
    const bool differs =
        std::ranges::any_of(rule.inputs, layout_differs) ||
        (rule.node ? std::ranges::any_of(rules_->node_rules_[ShapeRules::Index(*rule.node)].inputs,
                                         fact_differs)
                   : fact_differs(*rule.fact));
    std::vector<Layout> results = differs ? rule.Apply(*rules_, *this) : std::vector<Layout>();
    if (differs && results.empty()) return false;
    for (size_t i = 0; i < rule.outputs.size(); ++i) {
      if (!Settle(layouts_, settled, rule.outputs[i], differs ? &results[i] : nullptr))
        return false;
    }
  }
  return true;
}

std::optional<Shapes> Shapes::Bind(const ShapeRules& rules, const StageSignature& signature,
                                   double min_bytes, double max_bytes) {
  Shapes shapes(rules);
  if (!shapes.BindFacts(signature)) return std::nullopt;
  const double bytes = shapes.tensor_bytes();
  if (bytes < min_bytes || bytes > max_bytes || !shapes.BindLayouts()) return std::nullopt;
  return shapes;
}

double Shapes::tensor_bytes() const {
  double bytes = 0;
  for (uint32_t i = 0; i < rules_->tensor_counts_.size(); ++i) {
    if (const auto count = static_cast<double>(rules_->tensor_counts_[i]); count > 0)
      bytes += count * static_cast<double>(std::max<int64_t>((*this)[FactId{i}].type.bytes(), 0));
  }
  return bytes;
}

}  // namespace quern
