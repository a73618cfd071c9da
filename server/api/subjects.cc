#include "server/api/subjects.h"

#include "graph/serialization/native.h"
#include "server/models/joining.h"

namespace quern::api {

absl::StatusOr<HeldSubject> FindSubject(const Model& model, const Question& question) {
  if (!question.shapes.empty() + !question.inputs.empty() + question.last > 1)
    return InvalidArgument("expected only one of shapes, inputs and last");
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
  std::vector<NamedInput> inputs;
  for (const v1::Constant& given : question.inputs) {
    ABSL_ASSIGN_OR_RETURN(
        held.reservations.emplace_back(),
        memory.Reserve(static_cast<int64_t>(given.ByteSizeLong()), "the request"));
    v1::Constant copy = given;
    ABSL_ASSIGN_OR_RETURN(Tensor tensor, FromProto(copy),
                          _.SetPrepend() << "input '" << given.name() << "': ");
    inputs.push_back(
        {given.name(), {tensor.type().data_type.storage(), tensor.type().shape}, tensor.bytes()});
    held.tensors.push_back(std::move(tensor));
  }
  ABSL_ASSIGN_OR_RETURN(JoinedInputs joined, AdmitAlone(model.ports(), inputs, memory));
  held.subject = std::move(joined.inputs);
  held.copies = std::move(joined.copies);
  return held;
}

}  // namespace quern::api
