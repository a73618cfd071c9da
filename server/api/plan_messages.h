#pragma once

#include "proto/service.pb.h"
#include "server/models/model_registry.h"

namespace quern::api {

absl::StatusOr<v1::PlanModelResponse> DescribePlan(ModelRegistry& models,
                                                   const v1::PlanModelRequest& request,
                                                   const Observer& observer);

// The names of a problem's operators, with an Elemwise given by its mode.
std::vector<std::string> OperatorLabels(const Problem& problem);

}  // namespace quern::api
