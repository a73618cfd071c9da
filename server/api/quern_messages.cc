#include "server/api/quern_messages.h"

#include "graph/serialization/native.h"
#include "server/api/job_profile.h"
#include "server/api/plan_messages.h"
#include "server/api/subjects.h"
#include "server/engine/program/profiler.h"
#include "server/models/state.h"

namespace quern::api {
namespace {

std::string PrecisionOf(const Call& call) {
  if (call.algorithm.Is(QUERN_ALGORITHM_BFLOAT16)) return "bfloat16";
  const DataType type = call.problem.tensors[0].data_type.storage();
  const bool rounds =
      type == DataType::kFloat32 && call.algorithm.Is(QUERN_ALGORITHM_REDUCED_PRECISION);
  return rounds ? "tf32" : type.ToString();
}

void Describe(const StepProfile::Entry& entry, v1::CandidateProfile& message) {
  const Candidate& candidate = entry.candidate;
  message.set_plugin(candidate.plugin_name());
  message.set_name(candidate.name());
  message.set_category(CategoryName(candidate.category));
  for (std::string_view name : AttributeNames(candidate.attributes)) message.add_attributes(name);
  message.set_workspace_bytes(candidate.workspace_bytes);
  if (entry.seconds) message.set_seconds(*entry.seconds);
  message.set_rejection(entry.rejection);
}

void Describe(Device& device, v1::Device& message) {
  message.set_name(device.name());
  message.set_description(device.description());
  if (const auto* cpu = dynamic_cast<const Cpu*>(&device)) message.set_threads(cpu->threads());
  message.set_memory_limit_bytes(device.memory().limit_bytes());
  message.set_memory_used_bytes(device.memory().used_bytes());
  message.set_fault(device.health().status().message());
  for (const Backend& backend : device.backends()) {
    v1::Plugin& listed = *message.add_plugins();
    listed.set_name(backend.plugin->name());
    listed.set_description(backend.device->description);
    listed.set_path(backend.plugin->path().string());
  }
}

void Describe(const StepProfile& step, v1::NodeProfile& node) {
  node.set_name(step.name);
  node.set_stage(step.stage);
  node.set_runs(step.runs);
  node.set_seconds(step.seconds);
  if (step.host) {
    node.add_operators(step.host->node.op->name);
    node.set_device(QUERN_DEVICE_KIND_CPU);
    node.set_algorithm("host");
    node.set_reason("runs between stages");
    return;
  }
  const Call& call = *step.call;
  for (const std::string& label : OperatorLabels(call.problem)) node.add_operators(label);
  node.set_problem(call.problem.ToString());
  node.set_device(step.device->name());
  node.set_algorithm(call.algorithm.id);
  node.set_on_reference_kernel(call.algorithm.naive());
  node.set_precision(PrecisionOf(call));
  node.set_reason(call.reason);
  node.set_gflops(step.flops / step.seconds / 1e9);
  for (const StepProfile::Entry& entry : step.candidates) {
    v1::CandidateProfile& candidate = *node.add_candidates();
    Describe(entry, candidate);
    candidate.set_chosen(entry.candidate.id == call.algorithm.id);
  }
}

// The constants are zeros, which does for timing: trials bring their own random data.
absl::StatusOr<Graph> OneNodeGraph(Engine& engine, const v1::ProfileOperatorRequest& request) {
  v1::Graph graph;
  graph.set_format_version(kGraphFormatVersion);
  graph.add_outputs("output");
  v1::Node& node = *graph.add_nodes();
  node.set_name(request.op());
  node.set_op(request.op());
  node.add_outputs("output");
  *node.mutable_attributes() = request.attributes();
  std::vector<Reservation> reservations;
  for (const v1::ProfileOperatorRequest::Operand& operand : request.inputs()) {
    node.add_inputs(absl::StrCat("input", node.inputs_size()));
    const auto describe = [&](auto* tensor) {
      tensor->set_name(*node.inputs().rbegin());
      tensor->set_data_type(operand.data_type());
      *tensor->mutable_shape() = operand.shape();
      return tensor;
    };
    const Dims shape(operand.shape().begin(), operand.shape().end());
    const std::optional<DataType> type = DataTypeFromNumber(operand.data_type());
    if (!operand.constant() || !type || !IsStatic(shape) || !CheckShape(shape).ok()) {
      // Reading the graph reports whatever is wrong with it.
      describe(graph.add_inputs());
      continue;
    }
    const int64_t bytes = TensorType{*type, shape}.bytes();
    ABSL_ASSIGN_OR_RETURN(reservations.emplace_back(),
                          engine.cpu().memory().Reserve(bytes, "a constant"));
    describe(graph.add_constants())->mutable_data()->resize(bytes);
  }
  return FromProto(graph, engine.operators());
}

}  // namespace

absl::StatusOr<v1::Profile> ProfileProgram(const Program::Placed& program, const Subject& subject,
                                           const Observer& observer) {
  ABSL_ASSIGN_OR_RETURN(const RequestProfile measured, ProfileRequest(program, subject, observer));
  v1::Profile profile;
  profile.set_shapes(FormatShapes(SignatureOf(subject), program.graph));
  profile.set_later_stages(measured.unreached_stages);
  profile.set_planning_seconds(absl::ToDoubleSeconds(measured.planning_time));
  for (const StepProfile& step : measured.steps) {
    Describe(step, *profile.add_nodes());
    profile.set_seconds(profile.seconds() + step.seconds);
  }
  for (v1::NodeProfile& node : *profile.mutable_nodes())
    node.set_share(node.seconds() / profile.seconds());
  return profile;
}

v1::ListDevicesResponse Devices(Engine& engine) {
  v1::ListDevicesResponse response;
  for (Device* device : engine.devices()) Describe(*device, *response.add_devices());
  for (const auto& [path, reason] : engine.skipped_plugins()) {
    v1::SkippedPlugin& skipped = *response.add_skipped_plugins();
    skipped.set_path(path.string());
    skipped.set_reason(reason);
  }
  return response;
}

absl::StatusOr<v1::Profile> Profile(ModelRegistry& models, const v1::ProfileModelRequest& request,
                                    const Observer& observer) {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model, models.Find(request.model_name()));
  const GraphModel* graph = AsGraph(model);
  if (graph == nullptr) return ProfileJob(models.engine(), model, Question::In(request), observer);
  ABSL_ASSIGN_OR_RETURN(const HeldSubject held, FindSubject(*graph, Question::In(request)));
  return ProfileProgram(graph->program().placed(), held.subject, observer);
}

absl::StatusOr<v1::Profile> Profile(ModelRegistry& models,
                                    const v1::ProfileOperatorRequest& request,
                                    const Observer& observer) {
  Engine& engine = models.engine();
  ABSL_ASSIGN_OR_RETURN(Graph graph, OneNodeGraph(engine, request));
  ABSL_ASSIGN_OR_RETURN(
      Policy policy,
      Policy::Parse(models.WithDefaults({request.options().begin(), request.options().end()})));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Program> program,
                        Program::Create(engine, std::move(graph), std::move(policy), observer));
  ABSL_RETURN_IF_ERROR(program->Prepare(observer));
  return ProfileProgram(program->placed(), *program->ChooseSignature(""), observer);
}

absl::StatusOr<v1::ExportModelResponse> Export(const GraphModel& model,
                                               const v1::ExportModelRequest& /*request*/) {
  v1::ExportModelResponse response;
  if (!ToProto(model.program().graph()).SerializeToString(response.mutable_file())) {
    return Unimplemented("cannot export a graph of over 2 GiB");
  }
  return response;
}

absl::StatusOr<v1::GetStateResponse> Get(const GraphModel& model,
                                         const v1::GetStateRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const NamedTensors values,
                        model.state().Get({request.names().begin(), request.names().end()}));
  v1::GetStateResponse response;
  for (const auto& [name, value] : values)
    *response.add_variables() = ToProto(name, value.type(), value.bytes());
  return response;
}

absl::StatusOr<v1::SetStateResponse> Set(const GraphModel& model,
                                         const v1::SetStateRequest& request) {
  NamedTensors values;
  for (v1::Constant variable : request.variables()) {
    ABSL_ASSIGN_OR_RETURN(Tensor value, FromProto(variable),
                          _.SetPrepend() << "variable '" << variable.name() << "': ");
    values.emplace_back(variable.name(), std::move(value));
  }
  ABSL_RETURN_IF_ERROR(model.state().Set(values));
  return v1::SetStateResponse();
}

absl::StatusOr<v1::ResetStateResponse> Reset(const GraphModel& model,
                                             const v1::ResetStateRequest& request) {
  ABSL_RETURN_IF_ERROR(model.state().Reset({request.names().begin(), request.names().end()}));
  return v1::ResetStateResponse();
}

}  // namespace quern::api
