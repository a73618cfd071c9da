#pragma once

#include "proto/service.pb.h"
#include "server/engine/program/inspection.h"
#include "server/models/graph_model.h"

namespace quern::api {

// Which request a ProfileModelRequest or a PlanModelRequest asks about.
struct Question {
  template <typename Request>
  static Question In(const Request& request) {
    return {request.shapes(), request.inputs(), request.last()};
  }

  std::string_view shapes;
  const google::protobuf::RepeatedPtrField<v1::Constant>& inputs;
  bool last;
};

// The subject, with the tensors that its inputs point into.
struct HeldSubject {
  Subject subject;
  std::vector<Output> tensors;
  JoinedInputs joined;
};

absl::Status CheckAsksOneThing(const Question& question);
// They borrow from `tensors`.
absl::StatusOr<std::vector<NamedInput>> ReadInputs(const Question& question, MemoryBudget& memory,
                                                   std::vector<Output>& tensors);
absl::StatusOr<HeldSubject> FindSubject(const GraphModel& model, const Question& question);

}  // namespace quern::api
