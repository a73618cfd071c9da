#pragma once

#include "proto/service.pb.h"
#include "server/engine/program/inspection.h"
#include "server/models/model.h"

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
  std::vector<Tensor> tensors;
  std::vector<Reservation> reservations;
  std::vector<Allocation> copies;
};

absl::StatusOr<HeldSubject> FindSubject(const Model& model, const Question& question);

}  // namespace quern::api
