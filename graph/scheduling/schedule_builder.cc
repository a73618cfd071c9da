#include "graph/scheduling/schedule_builder.h"

#include <algorithm>
#include <ranges>

#include "graph/ir/byte_key.h"
#include "graph/scheduling/channels_last.h"

namespace quern {
namespace {

using Kind = Schedule::Buffer::Kind;

// Layouts come only from the stage's rules, and are compared by number. So whatever equality a
// decision here rests on is checked again for each signature that uses the schedule.
struct Place {
  size_t buffer;
  LayoutId layout;

  bool operator==(const Place&) const = default;
};

// Where a value would best be computed: in a graph output, or as a part of a concatenation.
struct Home {
  Place place;
  // That of the tensor around it, which also has strides on the axes where the part has one
  // element.
  LayoutId outer;
};

std::string FormKey(const Schedule::Form& form) {
  ByteKey key;
  key.Add(form.input_count, form.tensors.size());
  for (const auto& [type, layout, constant, open_axes] : form.tensors)
    key.AddType(type).Add(layout, constant, open_axes.to_ulong());
  for (const auto& [op, rule, inputs, outputs] : form.operations)
    key.Add(op, rule.value_or(RuleId())).AddList(inputs);
  return key.Take();
}

class ScheduleBuilder {
 public:
  ScheduleBuilder(Specialization& stage, const OperatorRegistry& registry, const Oracles& oracles,
                  bool optimize)
      : stage_(stage),
        graph_(stage.graph),
        rules_(stage.rules),
        copy_(registry.Find("Copy")),
        identity_(registry.Find("Identity")),
        oracles_(oracles),
        optimize_(optimize),
        orders_(ChooseAxisOrders(graph_, oracles.wants_channels_last)),
        producers_(FindProducers(graph_)),
        homes_(graph_.values.size()),
        places_(graph_.values.size()) {}

  Schedule Build() && {
    PlaceEndpoints();
    for (const Node& node : graph_.nodes | std::views::reverse) FindHomes(node);
    for (const Group& group : GroupNodes(stage_, orders_, oracles_, optimize_)) {
      const Node& node = *group.nodes[0];
      // No step reads these, but reports show them.
      for (ValueId id : node.shape_inputs()) PlacesOf(id);
      if (node.op->view != nullptr) {
        AddView(node);
      } else if (node.op->parts != nullptr) {
        AddParts(node);
      } else {
        AddKernel(group);
      }
    }
    for (ValueId output : graph_.outputs) EnsureAt(output, homes_[output]->place);
    for (ValueId id = 0; id < std::ssize(places_); ++id) {
      if (places_[id].empty()) continue;
      const auto& [buffer, layout] = places_[id].front();
      schedule_.placements.push_back(
          {graph_.values[id].name, TypeOf(id).data_type, buffer, layout});
    }
    return std::move(schedule_);
  }

 private:
  const TensorType& TypeOf(ValueId id) const { return graph_.values[id].type; }
  FactId FactOf(ValueId id) const { return stage_.origins[id].fact; }
  RuleId RuleOf(const Node& node) const { return stage_.origins[node.output()].rule; }
  LayoutId Dense(ValueId id, const AxisOrder& order) { return rules_.Dense(FactOf(id), order); }
  LayoutId Dense(ValueId id) { return Dense(id, RowMajor(TypeOf(id).rank())); }

  Place AddBuffer(Kind kind, ValueId id, LayoutId layout, size_t position = 0) {
    const Value& value = graph_.values[id];
    schedule_.buffers.push_back(
        {kind, value.name, FactOf(id), layout, ElementBytes(value.type.data_type), position});
    if (kind == Kind::kConstant) schedule_.buffers.back().constant = value.constant;
    return {schedule_.buffers.size() - 1, layout};
  }

  // A constant gets its buffer when something first reads it.
  std::vector<Place>& PlacesOf(ValueId id) {
    if (places_[id].empty())
      places_[id] = {
          AddBuffer(stage_.origins[id].is_weight ? Kind::kConstant : Kind::kKnown, id, Dense(id))};
    return places_[id];
  }

  void SetHome(ValueId id, Place place) { homes_[id] = {place, place.layout}; }

  LayoutId Outermost(ValueId id, int64_t axis) {
    return Dense(id, OutermostFirst(axis, TypeOf(id).rank()));
  }

  ValueId BeforeRenaming(ValueId id) const {
    while (producers_[id] != nullptr && producers_[id]->op == identity_)
      id = producers_[id]->inputs[0];
    return id;
  }

  // With the axis of its concatenation outermost, a tensor is the beginning of the longer one.
  Place AddOutput(ValueId id, size_t position) {
    const Node* joining = producers_[BeforeRenaming(id)];
    const auto is_first_part = [&](const auto& input) {
      return joining != nullptr && joining->op->parts != nullptr &&
             BeforeRenaming(joining->inputs[0]) == graph_.inputs[input.first];
    };
    const auto growing = std::ranges::find_if(stage_.growing, is_first_part);
    if (growing == stage_.growing.end()) return AddBuffer(Kind::kOutput, id, Dense(id), position);
    const int64_t axis = joining->attributes.Int("axis");
    const Place place = AddBuffer(Kind::kOutput, id, Outermost(id, axis), position);
    schedule_.buffers.back().growth_axis = axis;
    if (growing->second == axis) schedule_.buffers.back().extended_input = growing->first;
    return place;
  }

  void PlaceEndpoints() {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const ValueId id = graph_.inputs[i];
      const int64_t axis = stage_.growing.contains(i) ? stage_.growing.at(i) : 0;
      places_[id] = {AddBuffer(Kind::kInput, id, Outermost(id, axis), i)};
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const ValueId id = graph_.outputs[i];
      SetHome(id, AddOutput(id, i));
      schedule_.outputs.push_back(homes_[id]->place.buffer);
    }
  }

  std::vector<Place> Parts(const Node& node, const Place& whole) {
    std::vector<Place> places;
    for (LayoutId part : rules_.Parts(RuleOf(node), whole.layout))
      places.push_back({whole.buffer, part});
    return places;
  }

  // As in a DenseNet, a concatenation's inputs may already be neighbours in a later one.
  std::optional<Home> HomeWithinLaterConcatenation(const Node& node) {
    const std::optional<Home>& first = homes_[node.inputs[0]];
    if (!first) return {};
    const Place whole{first->place.buffer,
                      rules_.Combined(FactOf(node.output()), first->outer, first->place.layout)};
    const bool neighbours =
        std::ranges::equal(node.inputs, Parts(node, whole), [&](ValueId input, const Place& part) {
          return homes_[input] && homes_[input]->place == part;
        });
    return neighbours ? std::optional(Home{whole, first->outer}) : std::nullopt;
  }

  void FindHomes(const Node& node) {
    const ValueId output = node.output();
    std::optional<Home>& home = homes_[output];
    if (node.op->parts != nullptr) {
      if (!home) home = HomeWithinLaterConcatenation(node);
      if (!home) SetHome(output, AddBuffer(Kind::kArena, output, Dense(output, orders_[output])));
      const std::vector<Place> parts = Parts(node, home->place);
      for (size_t i = 0; i < parts.size() && optimize_; ++i) {
        if (!homes_[node.inputs[i]]) homes_[node.inputs[i]] = {parts[i], home->outer};
      }
    } else if (optimize_ && node.op->view != nullptr && home && !homes_[node.inputs[0]]) {
      // A plain reshape passes its home on to its source.
      const ValueId source = node.inputs[0];
      if (TypeOf(source).elements() != TypeOf(output).elements()) return;
      if (rules_.View(RuleOf(node), Dense(source)) != Dense(output)) return;
      if (const std::optional<LayoutId> layout =
              rules_.Reshaped(home->place.layout, FactOf(source)))
        SetHome(source, {home->place.buffer, *layout});
    } else if (optimize_ && node.op->view != nullptr) {
      ArrangeForReshape(node);
    }
  }

  // As when attention heads are joined: a reshape of a transposition needs no copy if the tensor
  // is written transposed. That costs nothing as long as its rows stay whole.
  void ArrangeForReshape(const Node& reshape) {
    const Node* transposition = producers_[reshape.inputs[0]];
    if (transposition == nullptr || transposition->op->permutation == nullptr) return;
    const ValueId id = transposition->inputs[0];
    const Dims &shape = TypeOf(id).shape,
               &order = transposition->op->permutation(transposition->attributes);
    const AxisOrder row_major = RowMajor(std::ssize(shape));
    const bool computed = producers_[id] != nullptr && producers_[id]->op->view == nullptr;
    if (!computed || homes_[id] || orders_[id] != row_major || order.empty() ||
        order.back() != row_major.back() ||
        reshape.op->view({reshape.attributes, graph_.InputsOf(reshape), TypeOf(reshape.output())},
                         Layout::Dense(shape).Transposed(order))) {
      return;
    }
    SetHome(id, AddBuffer(Kind::kArena, id, Dense(id, order)));
  }

  bool IsWeight(ValueId id, const Place& place) const {
    return stage_.origins[id].is_weight && schedule_.buffers[place.buffer].kind == Kind::kConstant;
  }

  Schedule::Form::Operand ToOperand(ValueId id, const Place& place) const {
    return {TypeOf(id).data_type, place.layout, IsWeight(id, place), stage_.origins[id].open_axes};
  }

  void AddStep(std::string name, Schedule::Form form, std::span<const Place> places) {
    const auto [known, added] = form_numbers_.try_emplace(FormKey(form), schedule_.forms.size());
    if (added) schedule_.forms.push_back(std::move(form));
    Schedule::Step& step = schedule_.steps.emplace_back(std::move(name), known->second);
    for (const Place& place : places) step.buffers.push_back(place.buffer);
  }

  bool IsThereAlready(const Place& from, const Place& to) const {
    const Schedule::Buffer& source = schedule_.buffers[from.buffer];
    return source.kind == Kind::kInput && from.layout == to.layout &&
           schedule_.buffers[to.buffer].extended_input == source.position;
  }

  void EnsureAt(ValueId id, const Place& place) {
    std::vector<Place>& places = PlacesOf(id);
    if (std::ranges::count(places, place) != 0) return;
    const Place ends[] = {places.front(), place};
    places.push_back(place);
    if (TypeOf(id).elements() == 0 || IsThereAlready(ends[0], ends[1])) return;
    AddStep(absl::StrCat("copy of ", graph_.values[id].name),
            {{ToOperand(id, ends[0]), ToOperand(id, ends[1])}, 1, {{copy_, {}, {0}, {1}}}}, ends);
  }

  // The value in this order, copied if no place has it so yet.
  Place InOrder(ValueId id, const AxisOrder& order) {
    const auto fits = [&](const Place& place) { return rules_[place.layout].IsDense(order); };
    const std::vector<Place>& places = PlacesOf(id);
    if (const auto found = std::ranges::find_if(places, fits); found != places.end()) return *found;
    const bool home_fits = homes_[id] && fits(homes_[id]->place);
    const Place place =
        home_fits ? homes_[id]->place : AddBuffer(Kind::kArena, id, Dense(id, order));
    EnsureAt(id, place);
    return place;
  }

  void AddView(const Node& node) {
    const ValueId id = node.inputs[0], output = node.output();
    Place source = PlacesOf(id).front();
    if (!rules_.View(RuleOf(node), source.layout))
      source = InOrder(id, RowMajor(TypeOf(id).rank()));
    std::vector<Place>& places = places_[output];
    places = {{source.buffer, *rules_.View(RuleOf(node), source.layout)}};
    // Only a copy is ever asked to read backwards.
    if (optimize_ && !rules_[places[0].layout].HasNegativeStride()) return;
    EnsureAt(output, AddBuffer(Kind::kArena, output, Dense(output)));
    places.erase(places.begin());
  }

  void AddParts(const Node& node) {
    const Place& whole = homes_[node.output()]->place;
    const std::vector<Place> parts = Parts(node, whole);
    for (size_t i = 0; i < parts.size(); ++i) EnsureAt(node.inputs[i], parts[i]);
    places_[node.output()] = {whole};
  }

  // Which operands of a kernel take their preferred order instead of the place at hand.
  using Conversions = std::vector<bool>;

  // Where an input lies, or where an output is wanted, if anywhere.
  std::optional<Place> PlaceAtHand(const Group& group, size_t operand) {
    const ValueId id = group.operands[operand].value;
    if (operand < group.input_count) return PlacesOf(id).front();
    return homes_[id] ? std::optional(homes_[id]->place) : std::nullopt;
  }

  Problem ProblemWith(const Group& group, const Conversions& converted) {
    std::vector<Problem::Operand> tensors;
    for (size_t i = 0; i < group.operands.size(); ++i) {
      const auto& [id, order] = group.operands[i];
      const std::optional<Place> place = PlaceAtHand(group, i);
      const TensorType& type = TypeOf(id);
      if (!place || (converted[i] && !rules_[place->layout].IsDense(order))) {
        tensors.push_back({type.data_type, Layout::Dense(type.shape, order)});
      } else {
        tensors.push_back({type.data_type, Layout(type.shape, rules_[place->layout].strides()),
                           IsWeight(id, *place)});
      }
    }
    return group.ToProblem(graph_, std::move(tensors));
  }

  // For a kernel that can read its inputs as they lie, but may be quicker along other axes.
  Conversions TranspositionsThatPay(const Group& group, Problem at_hand) {
    // A smaller tensor stays in the caches, where its order matters little.
    constexpr int64_t kMinElements = 1 << 16;
    Conversions none(group.operands.size(), false);
    Conversions converted = none;
    std::vector<Proposal> parts;
    for (size_t i = 0; i < group.input_count; ++i) {
      const auto& [id, order] = group.operands[i];
      Problem::Operand source = at_hand.tensors[i];
      const Dims& shape = source.layout.shape();
      converted[i] = !source.constant && ElementCount(shape) >= kMinElements &&
                     shape[order.back()] > 1 && source.layout.strides()[order.back()] > 1;
      if (!converted[i]) continue;
      source.open_axes = stage_.origins[id].open_axes;
      Problem::Operand target = source;
      target.layout = Layout::Dense(shape, order);
      parts.push_back({"", {{source, target}, 1, {{copy_, {}, {0}, {1}}}}});
    }
    if (parts.empty()) return none;
    parts.push_back(group.Propose(ProblemWith(group, converted), stage_.origins));
    const bool pays = oracles_.support(parts.back().problem) == Support::kTuned &&
                      oracles_.splits(group.Propose(std::move(at_hand), stage_.origins), parts);
    return pays ? converted : none;
  }

  // Starts from converting everything, and gives up each conversion that does not help.
  Conversions ChooseConversions(const Group& group) {
    Conversions converted(group.operands.size(), false);
    Problem at_hand = ProblemWith(group, converted);
    if (oracles_.support(at_hand) == Support::kTuned)
      return optimize_ ? TranspositionsThatPay(group, std::move(at_hand)) : converted;
    converted.flip();
    const Support best = std::max(oracles_.support(ProblemWith(group, converted)), kLeastSupport);
    for (size_t i = 0; i < converted.size(); ++i) {
      const std::optional<Place> place = PlaceAtHand(group, i);
      converted[i] = false;
      if (place && !rules_[place->layout].IsDense(group.operands[i].preferred_order))
        converted[i] = oracles_.support(ProblemWith(group, converted)) < best;
    }
    return converted;
  }

  Schedule::Form FormOf(const Group& group, std::span<const Place> places) {
    Schedule::Form form{.input_count = group.input_count};
    for (size_t i = 0; i < places.size(); ++i)
      form.tensors.push_back(ToOperand(group.operands[i].value, places[i]));
    for (ValueId id : group.InnerValues())
      form.tensors.push_back(
          {TypeOf(id).data_type, Dense(id), false, stage_.origins[id].open_axes});
    Problem wiring = group.ToProblem(graph_, std::vector<Problem::Operand>(places.size()));
    for (size_t i = 0; i < group.nodes.size(); ++i) {
      Problem::Operation& operation = wiring.operations[i];
      form.operations.push_back({operation.op, RuleOf(*group.nodes[i]), std::move(operation.inputs),
                                 std::move(operation.outputs)});
    }
    return form;
  }

  void AddKernel(const Group& group) {
    const auto outputs = std::span(group.operands).subspan(group.input_count);
    if (std::ranges::all_of(outputs,
                            [&](const auto& own) { return TypeOf(own.value).elements() == 0; })) {
      for (const auto& [id, order] : outputs)
        places_[id] = {AddBuffer(Kind::kArena, id, Dense(id, order))};
      return;
    }
    const Conversions converted = ChooseConversions(group);
    std::vector<Place> places;
    for (size_t i = 0; i < group.operands.size(); ++i) {
      const auto& [id, order] = group.operands[i];
      const std::optional<Place> at_hand = converted[i] ? std::nullopt : PlaceAtHand(group, i);
      if (i < group.input_count) {
        places.push_back(at_hand ? *at_hand : InOrder(id, order));
      } else {
        places.push_back(at_hand ? *at_hand : AddBuffer(Kind::kArena, id, Dense(id, order)));
        places_[id] = {places.back()};
      }
    }
    AddStep(group.nodes[0]->name, FormOf(group, places), places);
  }

  const Specialization& stage_;
  const Graph& graph_;
  ShapeRules& rules_;
  const Operator* copy_;
  const Operator* identity_;
  const Oracles& oracles_;
  const bool optimize_;
  const std::vector<AxisOrder> orders_;
  const std::vector<const Node*> producers_;
  std::vector<std::optional<Home>> homes_;
  // For each value, where it was computed and then where it has been copied.
  std::vector<std::vector<Place>> places_;
  absl::flat_hash_map<std::string, size_t> form_numbers_;
  Schedule schedule_;
};

}  // namespace

Schedule BuildSchedule(Specialization& stage, const OperatorRegistry& registry,
                       const Oracles& oracles, bool optimize) {
  return ScheduleBuilder(stage, registry, oracles, optimize).Build();
}

}  // namespace quern
