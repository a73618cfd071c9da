#include "server/api/subjects.h"

#include "graph/serialization/native.h"

namespace quern::api {

absl::Status CheckAsksOneThing(const Question& question) {
  if (!question.shapes.empty() + !question.inputs.empty() + question.last <= 1)
    return absl::OkStatus();
  return InvalidArgument("expected only one of shapes, inputs and last");
}

absl::StatusOr<std::vector<NamedInput>> ReadInputs(const Question& question, MemoryBudget& memory,
                                                   std::vector<Output>& tensors) {
  std::vector<NamedInput> inputs;
  tensors.resize(question.inputs.size());
  for (const v1::Constant& given : question.inputs) {
    Output& held = tensors[inputs.size()];
    ABSL_ASSIGN_OR_RETURN(
        held.reservation,
        memory.Reserve(static_cast<int64_t>(given.ByteSizeLong()), "the request"));
    if (given.data_type() == v1::STRING) {
      held.type = {DataType::kString, {given.shape().begin(), given.shape().end()}};
      held.data = given.data();
    } else {
      v1::Constant copy = given;
      ABSL_ASSIGN_OR_RETURN(const Tensor tensor, FromProto(copy),
                            _.SetPrepend() << "input '" << given.name() << "': ");
      held.type = {tensor.type().data_type.storage(), tensor.type().shape};
      held.data = tensor.bytes();
    }
    inputs.push_back({given.name(), held.type, held.data});
  }
  return inputs;
}

absl::StatusOr<HeldSubject> FindSubject(const GraphModel& model, const Question& question) {
  ABSL_RETURN_IF_ERROR(CheckAsksOneThing(question));
  const Program& program = model.program();
  HeldSubject held;
  if (question.last) {
    std::shared_ptr<const Itinerary> last = program.last_itinerary();
    if (!last)
      return absl::FailedPreconditionError(
          absl::StrCat("model '", model.name(), "' has served no request yet"));
    held.subject = std::move(last);
    return held;
  }
  if (question.inputs.empty()) {
    ABSL_ASSIGN_OR_RETURN(held.subject, program.ChooseSignature(question.shapes));
    return held;
  }
  MemoryBudget& memory = program.placed().context.engine.cpu().memory();
  ABSL_ASSIGN_OR_RETURN(const std::vector<NamedInput> inputs,
                        ReadInputs(question, memory, held.tensors));
  ABSL_ASSIGN_OR_RETURN(held.joined, model.AdmitAlone(inputs, memory));
  held.subject = held.joined.inputs;
  return held;
}

}  // namespace quern::api
