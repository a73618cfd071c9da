#include "server/models/model.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "graph/passes/passes.h"
#include "server/models/state.h"

namespace quern {
namespace {

std::vector<const Value*> Values(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<const Value*> values;
  values.reserve(ids.size());
  for (ValueId id : ids) values.push_back(&graph.values[id]);
  return values;
}

// `role` is "input" or "output".
absl::StatusOr<size_t> FindByName(const std::vector<const Value*>& values, std::string_view name,
                                  std::string_view role) {
  const auto found = std::ranges::find(values, name, &Value::name);
  if (found != values.end()) return found - values.begin();
  const auto quoted = [](std::string* out, const Value* v) {
    absl::StrAppend(out, "'", v->name, "'");
  };
  return InvalidArgument("unknown ", role, " '", name, "'; the model's ", role, "s are ",
                         absl::StrJoin(values, ", ", quoted));
}

// Checks the settings of the inputs or of the outputs, and returns the shapes that they give.
absl::StatusOr<Signature> ConfiguredShapes(const std::vector<const Value*>& values,
                                           const std::vector<ModelSettings::Tensor>& tensors,
                                           bool batched, std::string_view role) {
  Signature shapes;
  for (const Value* value : values) {
    if (batched && (value->type.rank() == 0 || value->type.shape[0] != kOpen)) {
      return InvalidArgument("max_batch_size needs an open first axis, but ", role, " '",
                             value->name, "' is ", value->type);
    }
    shapes.push_back(value->type.shape);
  }
  for (const ModelSettings::Tensor& tensor : tensors) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindByName(values, tensor.name, role));
    const TensorType& actual = values[index]->type;
    TensorType configured{tensor.data_type.value_or(actual.data_type),
                          tensor.shape.value_or(actual.shape)};
    if (batched && tensor.shape) configured.shape.insert(configured.shape.begin(), kOpen);
    if (configured.data_type.storage() != actual.data_type.storage() ||
        !Compatible(configured.shape, actual.shape)) {
      return InvalidArgument(role, " '", tensor.name, "' is ", actual, " in the graph, but ",
                             configured, " in the configuration");
    }
    shapes[index] = configured.shape;
  }
  return shapes;
}

// Returns the shape that the input stands for.
absl::StatusOr<Dims> CheckInput(const InferRequest::Input& given, const TensorType& declared) {
  TensorType type = given.type;
  // A quantized tensor travels as its stored integers.
  if (type.data_type != declared.data_type.storage()) {
    return InvalidArgument("expected type ", DataType(declared.data_type.storage()), ", got ",
                           type.data_type);
  }
  // Triton has no scalars, so its clients send one element instead.
  if (declared.rank() == 0 && type.shape == Dims{1}) type.shape.clear();
  if (!IsStatic(type.shape) || !Compatible(type.shape, declared.shape)) {
    return InvalidArgument("expected shape ", ToString(declared.shape), ", got ",
                           ToString(type.shape));
  }
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
  if (std::ssize(given.data) != type.bytes()) {
    return InvalidArgument("expected ", type.bytes(), " bytes for ", type, ", got ",
                           given.data.size());
  }
  return type.shape;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Model>> Model::Create(Engine& engine, std::string name,
                                                     int64_t version, Graph graph,
                                                     ModelSettings settings,
                                                     std::shared_ptr<VariableStore> state,
                                                     const Observer& observer) {
  if (settings.max_batch_size < 0) return InvalidArgument("max_batch_size is negative");
  ABSL_ASSIGN_OR_RETURN(Policy policy, Policy::Parse(settings.options));
  std::shared_ptr<Model> model(new Model);
  const bool batched = settings.max_batch_size > 0;
  ABSL_ASSIGN_OR_RETURN(
      const Signature shapes,
      ConfiguredShapes(Values(graph, graph.inputs), settings.inputs, batched, "input"));
  if (!settings.inputs.empty()) {
    ABSL_ASSIGN_OR_RETURN(graph, Narrow(std::move(graph), shapes));
  }
  ABSL_RETURN_IF_ERROR(
      ConfiguredShapes(Values(graph, graph.outputs), settings.outputs, batched, "output").status());
  ABSL_ASSIGN_OR_RETURN(model->program_,
                        Program::Create(engine, std::move(graph), std::move(policy)));
  ABSL_RETURN_IF_ERROR(model->program_->Prepare(observer));
  ClaimState(*model->program_, *state);
  model->state_ = std::move(state);
  model->name_ = std::move(name);
  model->version_ = version;
  model->settings_ = std::move(settings);
  return model;
}

Model::~Model() {
  if (state_) ReleaseState(*program_, *state_);
}

std::vector<const Value*> Model::inputs() const {
  return Values(program_->graph(), program_->graph().inputs);
}

std::vector<const Value*> Model::outputs() const {
  return Values(program_->graph(), program_->graph().outputs);
}

Statistics Model::statistics() const {
  const absl::MutexLock lock(mutex_);
  return statistics_;
}

absl::StatusOr<InferResponse> Model::Infer(const absl::StatusOr<InferRequest>& request) {
  const absl::Time start = absl::Now();
  absl::StatusOr<InferResponse> response =
      request.ok() ? Execute(*request, start) : request.status();
  if (!response.ok()) {
    const absl::MutexLock lock(mutex_);
    ++statistics_.failures;
    statistics_.failing += absl::Now() - start;
  }
  return response;
}

absl::Status Model::CheckBatch(const Signature& signature) const {
  if (settings_.max_batch_size == 0) return absl::OkStatus();
  for (size_t i = 0; i < signature.size(); ++i) {
    const int64_t batch = signature[i][0];
    if (batch <= settings_.max_batch_size && batch == signature[0][0]) continue;
    return InvalidArgument("input '", inputs()[i]->name, "': expected a batch of ",
                           i == 0 ? absl::StrCat("at most ", settings_.max_batch_size)
                                  : absl::StrCat(signature[0][0], ", like the other inputs"),
                           ", got ", batch);
  }
  return absl::OkStatus();
}

absl::StatusOr<InferResponse> Model::Execute(const InferRequest& request, absl::Time start) {
  const std::vector<const Value*> declared_inputs = inputs(), declared_outputs = outputs();
  Signature signature(declared_inputs.size());
  std::vector<const void*> data(declared_inputs.size());
  for (const InferRequest::Input& input : request.inputs) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindByName(declared_inputs, input.name, "input"));
    if (data[index] != nullptr) return InvalidArgument("input '", input.name, "' is given twice");
    ABSL_ASSIGN_OR_RETURN(signature[index], CheckInput(input, declared_inputs[index]->type),
                          _.SetPrepend() << "input '" << input.name << "': ");
    data[index] = input.data.empty() ? "" : input.data.data();
  }
  if (const auto missing = std::ranges::find(data, nullptr); missing != data.end()) {
    const Value& input = *declared_inputs[missing - data.begin()];
    return InvalidArgument("input '", input.name, "' is missing; expected ", input.type);
  }
  ABSL_RETURN_IF_ERROR(CheckBatch(signature));
  std::vector<size_t> wanted;
  for (std::string_view name : request.outputs) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindByName(declared_outputs, name, "output"));
    if (std::ranges::count(wanted, index) != 0)
      return InvalidArgument("output '", name, "' is asked for twice");
    wanted.push_back(index);
  }
  for (size_t i = 0; request.outputs.empty() && i < declared_outputs.size(); ++i)
    wanted.push_back(i);

  ABSL_ASSIGN_OR_RETURN(Program::Result result,
                        program_->Run(signature, data, *state_, request.caller));
  InferResponse response;
  for (size_t index : wanted)
    response.outputs.emplace_back(declared_outputs[index]->name, std::move(result.outputs[index]));

  const absl::MutexLock lock(mutex_);
  ++statistics_.successes;
  statistics_.samples += settings_.max_batch_size > 0 && !signature.empty() ? signature[0][0] : 1;
  statistics_.last_request = absl::Now();
  statistics_.total += statistics_.last_request - start;
  statistics_.queueing += result.queueing;
  statistics_.preparing += result.planning;
  statistics_.computing += result.computing;
  return response;
}

}  // namespace quern
