#include "server/models/ensemble/wiring.h"

namespace quern {
namespace {

using GivenStep = inference::ModelEnsembling::Step;
using NameMap = std::map<std::string, std::string>;

Dims WithoutFirstAxis(const Dims& shape) {
  return {shape.begin() + (shape.empty() ? 0 : 1), shape.end()};
}

bool MayLackBatchAxis(const Port& port) {
  return !port.has_batch_axis || port.is_batch_axis_implied;
}

class Wirer {
 public:
  Wirer(const Model& ensemble, std::span<const std::shared_ptr<Model>> models)
      : ensemble_(ensemble),
        given_(ensemble.config().ensemble_scheduling().step()),
        models_(models) {}

  absl::StatusOr<Wiring> Wire() && {
    if (given_.empty()) return InvalidArgument("the ensemble has no step");
    if (ensemble_.ports().outputs.empty()) return InvalidArgument("the ensemble has no output");
    for (const Port& input : ensemble_.ports().inputs)
      ABSL_RETURN_IF_ERROR(AddTensor(input.name, input, Wiring::kRequest));
    ABSL_RETURN_IF_ERROR(AddSteps());
    for (size_t i = 0; i < ensemble_.ports().inputs.size(); ++i) {
      if (!is_read_[i])
        return InvalidArgument("no step takes the ensemble's input '",
                               ensemble_.ports().inputs[i].name, "'");
    }
    for (size_t i = 0; const Port& output : ensemble_.ports().outputs) {
      if (!numbers_.contains(output.name))
        return InvalidArgument("no step gives the ensemble's output '", output.name, "'");
      ABSL_ASSIGN_OR_RETURN(const size_t tensor, Connect(output.name, output),
                            _.SetPrepend() << "output ");
      wiring_.outputs.push_back({i++, tensor});
    }
    if (!wiring_.InnermostSource(wiring_.outputs))
      return InvalidArgument("the ensemble's outputs come from two different decoupled steps");
    return std::move(wiring_);
  }

 private:
  // Null if all that the step takes has been given.
  const std::string* MissingTensor(const GivenStep& step) const {
    for (const auto& [port, tensor] : step.input_map()) {
      if (!numbers_.contains(tensor)) return &tensor;
    }
    return nullptr;
  }

  absl::Status AddSteps() {
    std::list<int> left;
    for (int i = 0; i < given_.size(); ++i) left.push_back(i);
    while (!left.empty()) {
      const auto next =
          std::ranges::find_if(left, [&](int i) { return MissingTensor(given_[i]) == nullptr; });
      if (next == left.end()) {
        return InvalidArgument(
            "step '", given_[left.front()].model_name(), "' takes '",
            *MissingTensor(given_[left.front()]),
            "', which is no input of the ensemble, and which no step that can run before it gives");
      }
      ABSL_RETURN_IF_ERROR(AddStep(*next)).SetPrepend()
          << "step '" << given_[*next].model_name() << "': ";
      left.erase(next);
    }
    return absl::OkStatus();
  }

  absl::Status AddTensor(const std::string& name, const Port& port, size_t producer) {
    if (!numbers_.try_emplace(name, ports_.size()).second)
      return InvalidArgument("tensor '", name, "' has two producers");
    ports_.push_back(&port);
    is_read_.push_back(false);
    wiring_.producers.push_back(producer);
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Connect(const std::string& name, const Port& to) {
    const size_t tensor = numbers_.at(name);
    const Port& from = *ports_[tensor];
    is_read_[tensor] = true;
    const bool fits = from.has_any_rank || to.has_any_rank ||
                      Compatible(ShapeAtPort(from.type.shape, from, to), to.type.shape);
    if (fits && from.type.data_type == to.type.data_type) return tensor;
    return InvalidArgument("'", to.name, "' is ", to.type, ", but the tensor '", name, "' is ",
                           from.type);
  }

  absl::Status AddStep(int listed_at) {
    const GivenStep& given = given_[listed_at];
    const Model& model = *models_[listed_at];
    const Ports& ports = model.ports();
    if (given.input_map().empty() || given.output_map().empty())
      return InvalidArgument("it needs an input_map and an output_map");
    if (model.has_batch_axis() &&
        model.config().max_batch_size() < ensemble_.config().max_batch_size()) {
      return InvalidArgument("its max_batch_size is ", model.config().max_batch_size(),
                             ", and the ensemble's is ", ensemble_.config().max_batch_size());
    }
    Wiring::Step step{.listed_at = listed_at, .is_decoupled = model.is_decoupled()};
    for (const auto& [name, tensor] : NameMap(given.input_map().begin(), given.input_map().end())) {
      Wiring::Link& link = step.inputs.emplace_back();
      ABSL_ASSIGN_OR_RETURN(link.port, FindPort(ports.inputs, name, "input"));
      if (!ports.inputs[link.port].is_shown())
        return InvalidArgument("input '", name, "' is supplied by the daemon");
      ABSL_ASSIGN_OR_RETURN(link.tensor, Connect(tensor, ports.inputs[link.port]),
                            _.SetPrepend() << "input ");
    }
    for (const Port& input : ports.inputs) {
      if (input.is_shown() && !input.is_optional && !given.input_map().contains(input.name))
        return InvalidArgument("its input '", input.name, "' is not in its input_map");
    }
    const std::optional<size_t> source = wiring_.InnermostSource(step.inputs);
    if (!source)
      return InvalidArgument("it joins tensors that come from two different decoupled steps");
    step.source = *source;
    for (const auto& [name, tensor] :
         NameMap(given.output_map().begin(), given.output_map().end())) {
      ABSL_ASSIGN_OR_RETURN(const size_t port, FindPort(ports.outputs, name, "output"));
      step.outputs.push_back({port, ports_.size()});
      ABSL_RETURN_IF_ERROR(AddTensor(tensor, ports.outputs[port], wiring_.steps.size()));
    }
    wiring_.steps.push_back(std::move(step));
    return absl::OkStatus();
  }

  const Model& ensemble_;
  const google::protobuf::RepeatedPtrField<GivenStep>& given_;
  const std::span<const std::shared_ptr<Model>> models_;
  std::map<std::string, size_t> numbers_;
  // For each tensor, the port that gives it, and whether anything takes it.
  std::vector<const Port*> ports_;
  std::vector<bool> is_read_;
  Wiring wiring_;
};

}  // namespace

absl::StatusOr<Wiring> Wiring::Create(const Model& ensemble,
                                      std::span<const std::shared_ptr<Model>> models) {
  return Wirer(ensemble, models).Wire();
}

size_t Wiring::SourceOf(size_t tensor) const {
  const size_t producer = producers[tensor];
  return producer == kRequest || steps[producer].is_decoupled ? producer : steps[producer].source;
}

std::optional<size_t> Wiring::InnermostSource(std::span<const Link> links) const {
  const auto depends_on = [&](size_t inner, size_t outer) {
    while (inner != outer && inner != kRequest) inner = steps[inner].source;
    return inner == outer;
  };
  size_t innermost = kRequest;
  for (const Link& link : links) {
    const size_t source = SourceOf(link.tensor);
    if (depends_on(source, innermost)) innermost = source;
    if (!depends_on(innermost, source)) return std::nullopt;
  }
  return innermost;
}

Dims ShapeAtPort(Dims shape, const Port& from, const Port& to) {
  const Dims& taken = to.type.shape;
  if (to.has_any_rank) return shape;
  if (MayLackBatchAxis(from) && to.has_batch_axis && Compatible(shape, WithoutFirstAxis(taken)))
    shape.insert(shape.begin(), 1);
  if (Compatible(shape, taken)) return shape;
  if (from.has_batch_axis && MayLackBatchAxis(to) && !shape.empty() && Compatible(shape[0], 1) &&
      Compatible(WithoutFirstAxis(shape), taken))
    return WithoutFirstAxis(shape);
  // Triton has no scalars, so a configuration has an extent of 1 where a graph has no axis.
  const size_t scalar_rank = from.has_batch_axis || to.has_batch_axis ? 1 : 0;
  if (shape.size() == scalar_rank && taken.size() == scalar_rank + 1) {
    shape.push_back(1);
  } else if (taken.size() == scalar_rank && shape.size() == scalar_rank + 1 &&
             Compatible(shape.back(), 1)) {
    shape.pop_back();
  }
  return shape;
}

}  // namespace quern
