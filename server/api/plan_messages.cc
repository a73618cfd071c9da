#include "server/api/plan_messages.h"

#include "absl/container/flat_hash_map.h"
#include "graph/serialization/graph_file.h"
#include "server/api/subjects.h"
#include "server/engine/system/text.h"

namespace quern::api {
namespace {

using Kind = Schedule::Buffer::Kind;

v1::PlannedBuffer::Storage StorageOf(const Schedule::Buffer& buffer, const Graph& stage) {
  switch (buffer.kind) {
    case Kind::kInput:
      return stage.values[stage.inputs[buffer.position]].is_variable ? v1::PlannedBuffer::VARIABLE
                                                                     : v1::PlannedBuffer::INPUT;
    case Kind::kOutput:
      return v1::PlannedBuffer::OUTPUT;
    case Kind::kConstant:
    case Kind::kKnown:
      return v1::PlannedBuffer::CONSTANT;
    case Kind::kArena:
      break;
  }
  return v1::PlannedBuffer::ARENA;
}

v1::PlannedTensor::Known ToMessage(Known known) {
  switch (known) {
    case Known::kAlways:
      return v1::PlannedTensor::ALWAYS;
    case Known::kBeforeRun:
      return v1::PlannedTensor::BEFORE_RUN;
    case Known::kDuringRun:
      break;
  }
  return v1::PlannedTensor::DURING_RUN;
}

void AddBuffers(const Graph& stage, const Plan& plan, v1::PlanModelResponse& response) {
  for (size_t i = 0; i < plan.schedule().buffers.size(); ++i) {
    const Schedule::Buffer& buffer = plan.schedule().buffers[i];
    const MemoryPlan::Life& life = plan.memory.LifeOf(i);
    v1::PlannedBuffer& entry = *response.add_buffers();
    entry.set_name(buffer.name);
    entry.set_storage(StorageOf(buffer, stage));
    entry.set_bytes(buffer.Bytes(plan.shapes));
    entry.set_device(plan.device(buffer.side).name());
    entry.set_offset(plan.memory.BufferOffset(i));
    entry.set_first_step(life.first_step);
    entry.set_last_step(life.last_step);
    if (life.overwrites) entry.set_overwrites(*life.overwrites);
  }
}

using KnowledgeByName = absl::flat_hash_map<std::string_view, Knowledge>;

void AddTensors(const KnowledgeByName& by_name, const Plan& plan, v1::PlanModelResponse& response) {
  for (const Schedule::Placement& placement : plan.schedule().placements) {
    const v1::PlannedBuffer& buffer = response.buffers(static_cast<int>(placement.buffer));
    const Layout& layout = plan.shapes[placement.layout];
    v1::PlannedTensor& tensor = *response.add_tensors();
    tensor.set_name(placement.name);
    tensor.set_data_type(placement.data_type.ToString());
    tensor.mutable_shape()->Assign(layout.shape().begin(), layout.shape().end());
    tensor.mutable_strides()->Assign(layout.strides().begin(), layout.strides().end());
    tensor.set_buffer(placement.buffer);
    tensor.set_offset(buffer.offset() + layout.offset() * ElementBytes(placement.data_type));
    tensor.set_first_step(buffer.first_step());
    tensor.set_last_step(buffer.last_step());
    if (buffer.name() != placement.name) {
      tensor.set_alias_of(buffer.name());
    } else if (buffer.has_overwrites()) {
      tensor.set_alias_of(response.buffers(static_cast<int>(buffer.overwrites())).name());
    }
    // A tensor that the main graph does not have is in a body.
    const auto known = by_name.find(placement.name);
    tensor.set_shape_known(
        ToMessage(known == by_name.end() ? Known::kDuringRun : known->second.shape));
    tensor.set_data_known(
        ToMessage(known == by_name.end() ? Known::kDuringRun : known->second.data));
  }
}

void AddSteps(const Plan& plan, v1::PlanModelResponse& response) {
  for (size_t i = 0; i < plan.step_count(); ++i) {
    const Schedule::Step& step = plan.schedule().steps[i];
    const Candidate& algorithm = plan.CallAt(i).algorithm;
    const size_t input_count = plan.FormAt(i).input_count;
    v1::PlannedStep& entry = *response.add_steps();
    entry.set_name(step.name);
    for (const std::string& label : OperatorLabels(plan.CallAt(i).problem))
      entry.add_operators(label);
    entry.set_algorithm(algorithm.id);
    entry.set_device(plan.device(plan.FormAt(i).side).name());
    for (size_t j = 0; j < input_count; ++j) entry.add_reads(step.buffers[j]);
    entry.set_writes(step.buffers[input_count]);
    if (plan.FormAt(i).is_transfer) {
      entry.set_transfer_bytes(plan.schedule().buffers[step.buffers[0]].Bytes(plan.shapes));
      entry.set_transfer_reason(step.reason);
    }
    entry.set_workspace_bytes(algorithm.workspace_bytes);
    entry.set_workspace_offset(plan.memory.WorkspaceOffset(i));
    response.set_workspace_bytes(
        std::max<uint64_t>(response.workspace_bytes(), algorithm.workspace_bytes));
    response.set_packed_weight_bytes(response.packed_weight_bytes() + algorithm.packed_bytes);
  }
}

void DescribeStage(const KnowledgeByName& knowledge, const Graph& stage, const Plan& plan,
                   v1::PlanModelResponse& response) {
  const Side side = plan.device().side();
  response.set_shapes(FormatShapes(plan.signature->shapes, stage));
  response.set_device(plan.device().name());
  response.set_arena_bytes(plan.memory.arena_bytes()[side]);
  response.set_lower_bound_bytes(plan.memory.lower_bound_bytes(side));
  if (side != Side::kHost) response.set_fallback_arena_bytes(plan.memory.arena_bytes().host);
  response.set_weight_bytes(ConstantBytes(stage));
  AddBuffers(stage, plan, response);
  AddTensors(knowledge, plan, response);
  AddSteps(plan, response);
}

absl::StatusOr<v1::PlanModelResponse> Describe(const Program::Placed& program,
                                               const Subject& subject, const Observer& observer) {
  ABSL_ASSIGN_OR_RETURN(const StagePlans plans, InspectPlans(program, subject, observer));
  const std::vector<Knowledge> classes = Classify(program.graph);
  KnowledgeByName knowledge;
  for (size_t id = 0; id < classes.size(); ++id)
    knowledge[program.graph.values[id].name] = classes[id];
  v1::PlanModelResponse response;
  for (size_t i = 0; i < plans.reached.size(); ++i) {
    const auto& [stage, plan] = plans.reached[i];
    DescribeStage(knowledge, stage->stage(), *plan,
                  i == 0 ? response : *response.add_later_plans());
  }
  // These are of the whole model.
  response.set_shapes(FormatShapes(SignatureOf(subject), program.graph));
  response.set_device(program.context.device().name());
  response.set_weight_bytes(program.context.weight_bytes);
  response.set_later_stages(plans.unreached);
  return response;
}

absl::StatusOr<v1::PlanModelResponse> DescribeFile(ModelRegistry& models,
                                                   const v1::PlanModelRequest& request,
                                                   const Observer& observer) {
  if (request.last() || !request.inputs().empty())
    return InvalidArgument("only a loaded model can be planned for a request, not a file");
  Engine& engine = models.engine();
  ABSL_ASSIGN_OR_RETURN(const Reservation parsed,
                        engine.cpu().memory().Reserve(std::ssize(request.file()), "the file"));
  ABSL_ASSIGN_OR_RETURN(
      Policy policy,
      Policy::Parse(models.WithDefaults({request.options().begin(), request.options().end()})));
  ABSL_ASSIGN_OR_RETURN(const PassNames dumped, ParsePassNames(request.dump_passes()));
  ABSL_ASSIGN_OR_RETURN(Graph graph,
                        ParseGraphFile(request.file_name(), request.file(), engine.operators(),
                                       {.limits = models.graph_limits()}));
  constexpr size_t kMaxDumpedBytes = 256 << 20;
  size_t dumped_bytes = 0;
  google::protobuf::RepeatedPtrField<v1::PassDump> dumps;
  const auto dump = [&](std::string_view pass, const Graph& after) {
    if (!dumped.contains(pass) || dumped_bytes > kMaxDumpedBytes) return;
    v1::PassDump& own = *dumps.Add();
    own.set_pass(pass);
    own.set_graph(AsUtf8(ToText(after)));
    dumped_bytes += own.graph().size();
  };
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Program> program,
      Program::Create(engine, std::move(graph), std::move(policy), observer, "a graph", dump));
  if (dumped_bytes > kMaxDumpedBytes)
    return absl::ResourceExhaustedError(absl::StrCat(
        "the dumps take over ", FormatBytes(kMaxDumpedBytes), "; ask for fewer passes"));
  ABSL_ASSIGN_OR_RETURN(const Signature signature, program->ChooseSignature(request.shapes()));
  ABSL_ASSIGN_OR_RETURN(v1::PlanModelResponse response,
                        Describe(program->placed(), signature, observer));
  *response.mutable_dumps() = std::move(dumps);
  return response;
}

}  // namespace

std::vector<std::string> OperatorLabels(const Problem& problem) {
  std::vector<std::string> labels;
  labels.reserve(problem.operations.size());
  for (const Problem::Operation& operation : problem.operations) {
    labels.push_back(operation.op->Label(operation.attributes));
  }
  return labels;
}

absl::StatusOr<v1::PlanModelResponse> DescribePlan(ModelRegistry& models,
                                                   const v1::PlanModelRequest& request,
                                                   const Observer& observer) {
  if (!request.file_name().empty()) return DescribeFile(models, request, observer);
  if (!request.options().empty())
    return InvalidArgument("a loaded model keeps the options of its load");
  if (!request.dump_passes().empty())
    return InvalidArgument("a loaded model has been through its passes; dump those of its file");
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<GraphModel> model,
                        models.FindGraph(request.model_name()));
  ABSL_ASSIGN_OR_RETURN(const HeldSubject held, FindSubject(*model, Question::In(request)));
  return Describe(model->program().placed(), held.subject, observer);
}

}  // namespace quern::api
