// The messages of Quern's own service. No transport here.
#pragma once

#include "proto/service.pb.h"
#include "server/engine/program/inspection.h"
#include "server/models/model_registry.h"

namespace quern::api {

v1::ListDevicesResponse Devices(Engine& engine);

absl::StatusOr<v1::Profile> ProfileProgram(const Program::Placed& program, const Subject& subject,
                                           const Observer& observer);
absl::StatusOr<v1::Profile> Profile(ModelRegistry& models, const v1::ProfileModelRequest& request,
                                    const Observer& observer);
absl::StatusOr<v1::Profile> Profile(ModelRegistry& models,
                                    const v1::ProfileOperatorRequest& request,
                                    const Observer& observer);

absl::StatusOr<v1::ExportModelResponse> Export(const GraphModel& model,
                                               const v1::ExportModelRequest& request);
absl::StatusOr<v1::GetStateResponse> Get(const GraphModel& model,
                                         const v1::GetStateRequest& request);
absl::StatusOr<v1::SetStateResponse> Set(const GraphModel& model,
                                         const v1::SetStateRequest& request);
absl::StatusOr<v1::ResetStateResponse> Reset(const GraphModel& model,
                                             const v1::ResetStateRequest& request);

}  // namespace quern::api
