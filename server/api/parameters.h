// The parameters of the protocol's requests and replies.
#pragma once

#include "proto/inference.pb.h"
#include "server/models/servable/request.h"

namespace quern::api {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

// 0 if it is absent. Clients differ in which integer they send.
absl::StatusOr<int64_t> ReadCount(const Parameters& parameters, const std::string& name);
bool ReadSwitch(const Parameters& parameters, const std::string& name, bool otherwise = false);
absl::StatusOr<SequenceStep> ReadSequenceStep(const Parameters& parameters);

std::string ToJson(const inference::InferParameter& parameter);
// As RequestTerms and InferResponse have them: without those that mean something to the daemon.
std::string CustomParametersAsJson(const Parameters& parameters);
absl::Status AddFromJson(std::string_view json, Parameters& parameters);

}  // namespace quern::api
