#include "graph/scheduling/scheduler.h"

#include <algorithm>
#include <ranges>

#include "graph/scheduling/channels_last.h"

namespace quern {
namespace {

using Kind = Schedule::Buffer::Kind;

struct Place {
  size_t buffer;
  Layout layout;

  bool operator==(const Place&) const = default;
};

// Where a value would best be computed: in a graph output, or as a part of a concatenation.
struct Home {
  Place place;
  // Those of the tensor around it, which also has strides on the axes where the part has one
  // element.
  Dims outer_strides;
};

class Scheduler {
 public:
  Scheduler(const Graph& graph, const OperatorRegistry& registry, const SupportOracle& support,
            bool optimize)
      : graph_(graph),
        copy_(registry.Find("Copy")),
        support_(support),
        optimize_(optimize),
        orders_(ChooseAxisOrders(graph)),
        producers_(FindProducers(graph)),
        homes_(graph.values.size()),
        places_(graph.values.size()) {}

  Schedule Build() && {
    PlaceEndpoints();
    for (const Node& node : graph_.nodes | std::views::reverse) FindHomes(node);
    for (const Group& group : GroupNodes(graph_, orders_, support_, optimize_)) {
      const Node& node = *group.nodes[0];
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

  Place AddBuffer(Kind kind, ValueId id, Layout layout, size_t position = 0) {
    const Value& value = graph_.values[id];
    schedule_.buffers.push_back(
        {kind, value.name, std::max<int64_t>(value.type.bytes(), 0), position});
    if (kind == Kind::kConstant) schedule_.buffers.back().constant = value.constant;
    return {schedule_.buffers.size() - 1, std::move(layout)};
  }

  void SetHome(ValueId id, Place place) {
    Dims strides = place.layout.strides();
    homes_[id] = {std::move(place), std::move(strides)};
  }

  void PlaceEndpoints() {
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      if (!graph_.values[id].constant) continue;
      places_[id] = {AddBuffer(Kind::kConstant, id, Layout::Dense(TypeOf(id).shape))};
    }
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const ValueId id = graph_.inputs[i];
      places_[id] = {AddBuffer(Kind::kInput, id, Layout::Dense(TypeOf(id).shape), i)};
    }
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      const ValueId id = graph_.outputs[i];
      SetHome(id, AddBuffer(Kind::kOutput, id, Layout::Dense(TypeOf(id).shape), i));
      schedule_.outputs.push_back(TypeOf(id));
    }
  }

  std::optional<Layout> View(const Node& node, const Layout& input) const {
    return node.op->view({node.attributes, graph_.InputsOf(node), TypeOf(node.output)}, input);
  }

  std::vector<Place> Parts(const Node& node, const Place& whole) const {
    std::vector<Place> places;
    for (Layout& part : node.op->parts(
             {node.attributes, graph_.InputsOf(node), TypeOf(node.output)}, whole.layout)) {
      places.push_back({whole.buffer, std::move(part)});
    }
    return places;
  }

  // As in a DenseNet, a concatenation's inputs may already be neighbours in a later one.
  std::optional<Home> HomeWithinLaterConcatenation(const Node& node) const {
    const std::optional<Home>& first = homes_[node.inputs[0]];
    if (!first) return {};
    const Place whole{first->place.buffer, Layout(TypeOf(node.output).shape, first->outer_strides,
                                                  first->place.layout.offset())};
    const bool neighbours =
        std::ranges::equal(node.inputs, Parts(node, whole), [&](ValueId input, const Place& part) {
          return homes_[input] && homes_[input]->place == part;
        });
    return neighbours ? std::optional(Home{whole, first->outer_strides}) : std::nullopt;
  }

  void FindHomes(const Node& node) {
    std::optional<Home>& home = homes_[node.output];
    const Dims& shape = TypeOf(node.output).shape;
    if (node.op->parts != nullptr) {
      if (!home) home = HomeWithinLaterConcatenation(node);
      if (!home) {
        SetHome(node.output,
                AddBuffer(Kind::kArena, node.output, Layout::Dense(shape, orders_[node.output])));
      }
      std::vector<Place> parts = Parts(node, home->place);
      for (size_t i = 0; i < parts.size() && optimize_; ++i) {
        if (!homes_[node.inputs[i]]) homes_[node.inputs[i]] = {parts[i], home->outer_strides};
      }
    } else if (optimize_ && node.op->view != nullptr && home && !homes_[node.inputs[0]]) {
      // A plain reshape passes its home on to its source.
      const Dims& source = TypeOf(node.inputs[0]).shape;
      if (ElementCount(source) != ElementCount(shape)) return;
      if (View(node, Layout::Dense(source)) != Layout::Dense(shape)) return;
      if (std::optional<Layout> layout = home->place.layout.Reshaped(source)) {
        SetHome(node.inputs[0], {home->place.buffer, *std::move(layout)});
      }
    } else if (optimize_ && node.op->view != nullptr) {
      ArrangeForReshape(node);
    }
  }

  // As when attention heads are joined: a reshape of a transposition needs no copy if the tensor
  // is written transposed. That costs nothing as long as its rows stay whole.
  void ArrangeForReshape(const Node& reshape) {
    const Node* transposition = producers_[reshape.inputs[0]];
    if (transposition == nullptr || transposition->op->name != "Transpose") return;
    const ValueId id = transposition->inputs[0];
    const Dims &shape = TypeOf(id).shape, &order = transposition->attributes.Ints("permutation");
    const AxisOrder row_major = RowMajor(std::ssize(shape));
    const bool computed = producers_[id] != nullptr && producers_[id]->op->view == nullptr;
    if (!computed || homes_[id] || orders_[id] != row_major || order.empty() ||
        order.back() != row_major.back() || View(reshape, Layout::Dense(shape).Transposed(order))) {
      return;
    }
    SetHome(id, AddBuffer(Kind::kArena, id, Layout::Dense(shape, order)));
  }

  Problem::Operand ToOperand(ValueId id, const Layout& layout, bool constant) const {
    return {TypeOf(id).data_type, Layout(layout.shape(), layout.strides()), constant};
  }
  Problem::Operand ToOperand(ValueId id, const Place& place) const {
    return ToOperand(id, place.layout, schedule_.buffers[place.buffer].kind == Kind::kConstant);
  }

  void AddStep(std::string name, Problem problem, std::span<const Place> places) {
    Schedule::Step step{std::move(name), std::move(problem)};
    for (size_t i = 0; i < places.size(); ++i) {
      const int64_t element_bytes = ElementBytes(step.problem.tensors[i].data_type);
      step.operands.push_back({places[i].buffer, places[i].layout.offset() * element_bytes});
    }
    schedule_.steps.push_back(std::move(step));
  }

  void EnsureAt(ValueId id, const Place& place) {
    if (std::ranges::count(places_[id], place) != 0) return;
    const Place ends[] = {places_[id].front(), place};
    places_[id].push_back(place);
    if (TypeOf(id).elements() == 0) return;
    AddStep(absl::StrCat("copy of ", graph_.values[id].name),
            {{ToOperand(id, ends[0]), ToOperand(id, ends[1])}, 1, {{copy_, {}, {0}, 1}}}, ends);
  }

  // The value with these strides, copied if no place has them yet.
  Place WithStrides(ValueId id, const Layout& dense) {
    const auto fits = [&](const Place& place) { return place.layout.strides() == dense.strides(); };
    const auto found = std::ranges::find_if(places_[id], fits);
    if (found != places_[id].end()) return *found;
    const bool home_fits = homes_[id] && fits(homes_[id]->place);
    Place place = home_fits ? homes_[id]->place : AddBuffer(Kind::kArena, id, dense);
    EnsureAt(id, place);
    return place;
  }

  void AddView(const Node& node) {
    const ValueId id = node.inputs[0];
    Place source = places_[id].front();
    if (!View(node, source.layout)) source = WithStrides(id, Layout::Dense(TypeOf(id).shape));
    std::vector<Place>& places = places_[node.output];
    places = {{source.buffer, *View(node, source.layout)}};
    // Only a copy is ever asked to read backwards.
    if (optimize_ && !places[0].layout.HasNegativeStride()) return;
    EnsureAt(node.output,
             AddBuffer(Kind::kArena, node.output, Layout::Dense(TypeOf(node.output).shape)));
    places.erase(places.begin());
  }

  void AddParts(const Node& node) {
    const Place& whole = homes_[node.output]->place;
    const std::vector<Place> parts = Parts(node, whole);
    for (size_t i = 0; i < parts.size(); ++i) EnsureAt(node.inputs[i], parts[i]);
    places_[node.output] = {whole};
  }

  // Which operands of a kernel take their preferred layout instead of the one at hand.
  using Conversions = std::vector<bool>;

  Problem ProblemWith(const Group& group, const Conversions& converted) const {
    std::vector<Problem::Operand> operands;
    for (size_t i = 0; i < group.inputs.size(); ++i) {
      const auto& [id, preferred] = group.inputs[i];
      const Place& place = places_[id].front();
      const bool copied = converted[i] && place.layout.strides() != preferred.strides();
      operands.push_back(copied ? ToOperand(id, preferred, false) : ToOperand(id, place));
    }
    const ValueId id = group.output();
    operands.push_back(converted.back() ? ToOperand(id, group.preferred_output_layout, false)
                                        : ToOperand(id, homes_[id]->place));
    return group.ToProblem(graph_, std::move(operands));
  }

  // Starts from converting everything, and gives up each conversion that does not help.
  Conversions ChooseConversions(const Group& group) const {
    const bool has_home = homes_[group.output()].has_value();
    Conversions converted(group.inputs.size() + 1, false);
    converted.back() = !has_home;
    if (support_(ProblemWith(group, converted)) == Support::kTuned) return converted;
    converted.assign(converted.size(), true);
    const Support best = std::max(support_(ProblemWith(group, converted)), kLeastSupport);
    for (size_t i = 0; i < group.inputs.size() + has_home; ++i) {
      converted[i] = false;
      converted[i] = support_(ProblemWith(group, converted)) < best;
    }
    return converted;
  }

  void AddKernel(const Group& group) {
    const ValueId output = group.output();
    if (TypeOf(output).elements() == 0) {
      places_[output] = {AddBuffer(Kind::kArena, output, group.preferred_output_layout)};
      return;
    }
    const Conversions converted = ChooseConversions(group);
    std::vector<Place> places;
    for (size_t i = 0; i < group.inputs.size(); ++i) {
      const auto& [id, preferred] = group.inputs[i];
      places.push_back(converted[i] ? WithStrides(id, preferred) : places_[id].front());
    }
    places.push_back(converted.back()
                         ? AddBuffer(Kind::kArena, output, group.preferred_output_layout)
                         : homes_[output]->place);
    places_[output] = {places.back()};
    AddStep(group.nodes[0]->name, ProblemWith(group, converted), places);
  }

  const Graph& graph_;
  const Operator* copy_;
  const SupportOracle& support_;
  const bool optimize_;
  const std::vector<AxisOrder> orders_;
  const std::vector<const Node*> producers_;
  std::vector<std::optional<Home>> homes_;
  // For each value, where it was computed and then where it has been copied.
  std::vector<std::vector<Place>> places_;
  Schedule schedule_;
};

}  // namespace

Schedule BuildSchedule(const Graph& graph, const OperatorRegistry& registry,
                       const SupportOracle& support, bool optimize) {
  return Scheduler(graph, registry, support, optimize).Build();
}

}  // namespace quern
