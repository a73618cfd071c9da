#include "server/api/plan_messages.h"

#include "absl/container/flat_hash_map.h"
#include "graph/serialization/graph_file.h"

namespace quern::api {
namespace {

using Kind = Schedule::Buffer::Kind;

v1::PlannedBuffer::Storage StorageOf(const Schedule::Buffer& buffer, size_t input_count) {
  switch (buffer.kind) {
    case Kind::kInput:
      return buffer.position < input_count ? v1::PlannedBuffer::INPUT : v1::PlannedBuffer::VARIABLE;
    case Kind::kOutput:
      return v1::PlannedBuffer::OUTPUT;
    case Kind::kConstant:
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

void AddBuffers(const Program& program, const Plan& plan, v1::PlanModelResponse& response) {
  for (size_t i = 0; i < plan.schedule.buffers.size(); ++i) {
    const Schedule::Buffer& buffer = plan.schedule.buffers[i];
    const MemoryPlan::Slot& slot = plan.memory.buffers[i];
    v1::PlannedBuffer& entry = *response.add_buffers();
    entry.set_name(buffer.name);
    entry.set_storage(StorageOf(buffer, program.graph().inputs.size()));
    entry.set_bytes(buffer.bytes);
    entry.set_device(plan.device(buffer.side).name());
    entry.set_offset(slot.offset);
    entry.set_first_step(slot.first_step);
    entry.set_last_step(slot.last_step);
    if (slot.overwrites) entry.set_overwrites(*slot.overwrites);
  }
}

void AddTensors(const Program& program, const Plan& plan, v1::PlanModelResponse& response) {
  const std::vector<Knowledge> classes = Classify(program.graph());
  absl::flat_hash_map<std::string_view, Knowledge> by_name;
  for (size_t id = 0; id < classes.size(); ++id)
    by_name[program.graph().values[id].name] = classes[id];
  for (const Schedule::Placement& placement : plan.schedule.placements) {
    const v1::PlannedBuffer& buffer = response.buffers(static_cast<int>(placement.buffer));
    const Layout& layout = placement.layout;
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
    tensor.set_shape_known(ToMessage(by_name[placement.name].shape));
    tensor.set_data_known(ToMessage(by_name[placement.name].data));
  }
}

void AddSteps(const Plan& plan, v1::PlanModelResponse& response) {
  for (size_t i = 0; i < plan.calls.size(); ++i) {
    const Schedule::Step& step = plan.schedule.steps[i];
    const Candidate& algorithm = plan.calls[i].algorithm;
    v1::PlannedStep& entry = *response.add_steps();
    entry.set_name(step.name);
    for (const std::string& label : OperatorLabels(step.problem)) entry.add_operators(label);
    entry.set_algorithm(algorithm.id);
    entry.set_device(plan.device(step.side).name());
    for (size_t j = 0; j < step.problem.input_count; ++j) entry.add_reads(step.operands[j].buffer);
    entry.set_writes(step.operands.back().buffer);
    entry.set_workspace_bytes(algorithm.workspace_bytes);
    entry.set_workspace_offset(plan.memory.workspace_offsets[i]);
    response.set_workspace_bytes(
        std::max<uint64_t>(response.workspace_bytes(), algorithm.workspace_bytes));
    response.set_packed_weight_bytes(response.packed_weight_bytes() + algorithm.packed_bytes);
  }
}

absl::StatusOr<v1::PlanModelResponse> Describe(const Program& program, std::string_view shapes) {
  ABSL_ASSIGN_OR_RETURN(const Signature signature, program.ChooseSignature(shapes));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan,
                        program.Preview(signature, /*runnable=*/false));
  v1::PlanModelResponse response;
  response.set_shapes(FormatSignature(signature, program.graph()));
  const Side side = plan->device().side();
  response.set_device(plan->device().name());
  response.set_arena_bytes(plan->memory.arena_bytes[side]);
  response.set_lower_bound_bytes(plan->memory.lower_bound_bytes[side]);
  if (side != Side::kHost) response.set_fallback_arena_bytes(plan->memory.arena_bytes.host);
  response.set_weight_bytes(program.weight_bytes());
  response.set_later_stages(program.stage_count() - 1);
  AddBuffers(program, *plan, response);
  AddTensors(program, *plan, response);
  AddSteps(*plan, response);
  return response;
}

}  // namespace

std::vector<std::string> OperatorLabels(const Problem& problem) {
  std::vector<std::string> labels;
  labels.reserve(problem.operations.size());
  for (const Problem::Operation& operation : problem.operations) {
    labels.push_back(operation.op->name == "Elemwise" ? operation.attributes.Text("mode")
                                                      : operation.op->name);
  }
  return labels;
}

absl::StatusOr<v1::PlanModelResponse> DescribePlan(ModelRegistry& models,
                                                   const v1::PlanModelRequest& request) {
  if (request.file_name().empty()) {
    if (!request.options().empty())
      return InvalidArgument("a loaded model keeps the options of its load");
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model, models.Find(request.model_name()));
    return Describe(model->program(), request.shapes());
  }
  Engine& engine = models.engine();
  ABSL_ASSIGN_OR_RETURN(const Reservation parsed,
                        engine.cpu().memory().Reserve(std::ssize(request.file()), "the file"));
  ABSL_ASSIGN_OR_RETURN(
      Policy policy,
      Policy::Parse(models.WithDefaults({request.options().begin(), request.options().end()})));
  ABSL_ASSIGN_OR_RETURN(
      Graph graph, ParseGraphFile(request.file_name(), request.file(), engine.operators(), nullptr,
                                  models.graph_limits()));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Program> program,
                        Program::Create(engine, std::move(graph), std::move(policy)));
  return Describe(*program, request.shapes());
}

}  // namespace quern::api
