#include "server/api/http/http_reply.h"

#include <charconv>
#include <cmath>

#include "absl/strings/str_join.h"
#include "google/protobuf/util/json_util.h"
#include "graph/ir/packed_strings.h"
#include "server/api/elements.h"
#include "server/api/inference_messages.h"
#include "server/api/parameters.h"
#include "server/engine/system/text.h"
#include "utf8_validity.h"

namespace quern::api {
namespace {

using Code = absl::StatusCode;
using Tensor = inference::ModelInferResponse::InferOutputTensor;

constexpr std::pair<Code, int> kStatuses[] = {
    {Code::kInvalidArgument, 400},   {Code::kFailedPrecondition, 400}, {Code::kAlreadyExists, 400},
    {Code::kUnauthenticated, 401},   {Code::kPermissionDenied, 403},   {Code::kNotFound, 404},
    {Code::kResourceExhausted, 413}, {Code::kCancelled, 499},          {Code::kUnimplemented, 501},
    {Code::kUnavailable, 503},       {Code::kDeadlineExceeded, 504},
};
// With a comma.
constexpr size_t kMaxNumberBytes = 25;

bool WantsBinary(const inference::ModelInferRequest& request, std::string_view output) {
  const bool all_binary = ReadSwitch(request.parameters(), "binary_data_output", false);
  for (const auto& asked : request.outputs()) {
    if (asked.name() == output) return ReadSwitch(asked.parameters(), "binary_data", all_binary);
  }
  return all_binary;
}

void AppendValue(bool truth, std::string& json) { json += truth ? "true" : "false"; }

// JSON has no word for what is not finite, so these are Triton's.
template <typename Number>
void AppendValue(Number number, std::string& json) {
  char text[kMaxNumberBytes];
  if (number == 0 && std::signbit(number)) {
    // Parsers take "-0" for an integer, and drop its sign.
    json += "-0.0";
  } else if (std::isfinite(number)) {
    json.append(text, std::to_chars(text, std::end(text), number).ptr);
  } else {
    json += std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }
}

// With commas between them.
void AppendElements(const Tensor& tensor, std::string_view data, std::string& json) {
  const DataType type = *ParseProtocolName(tensor.datatype());
  if (type == DataType::kString) {
    for (const char* comma = ""; !data.empty(); comma = ",")
      absl::StrAppend(&json, comma, JsonString(ConsumePacked(data)));
    return;
  }
  for (size_t i = 0, count = data.size() / ElementBytes(type); i < count; ++i) {
    if (i > 0) json += ',';
    std::visit([&](auto value) { AppendValue(value, json); }, ElementAt(type, data, i));
  }
}

absl::StatusOr<int64_t> MostJsonBytes(const Tensor& tensor, std::string_view data) {
  // A control character becomes six.
  constexpr int64_t kMostEscapedBytes = 6;
  const DataType type = *ParseProtocolName(tensor.datatype());
  const int64_t bytes = std::ssize(data);
  if (type != DataType::kString) return bytes / ElementBytes(type) * int64_t{kMaxNumberBytes};
  while (!data.empty()) {
    if (utf8_range::IsStructurallyValid(ConsumePacked(data))) continue;
    return InvalidArgument("output '", tensor.name(),
                           "' is not UTF-8, so JSON cannot hold it; ask for it as binary_data");
  }
  return bytes * kMostEscapedBytes;
}

// The members that every reply to an inference begins with.
std::string OpenReply(const inference::ModelInferResponse& response) {
  return absl::StrCat(
      "{", response.id().empty() ? "" : absl::StrCat(R"("id":)", JsonString(response.id()), ","),
      R"("model_name":)", JsonString(response.model_name()), R"(,"model_version":)",
      JsonString(response.model_version()));
}

}  // namespace

HttpReply HttpReply::Error(const absl::Status& status) {
  const auto* known = std::ranges::find(kStatuses, status.code(), &std::pair<Code, int>::first);
  return {known != std::end(kStatuses) ? known->second : 500,
          absl::StrCat(R"({"error":)", JsonString(status.message()), "}")};
}

HttpReply HttpReply::Json(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  HttpReply reply;
  const absl::Status status =
      google::protobuf::util::MessageToJsonString(message, &reply.body, options);
  return status.ok() ? std::move(reply) : Error(status);
}

absl::Status HttpReply::PrepareJson(const inference::ModelInferRequest& request,
                                    MemoryBudget& memory, InferReply& inferred) {
  const inference::ModelInferResponse& response = inferred.message;
  for (int i = 0; i < response.outputs_size(); ++i) {
    if (WantsBinary(request, response.outputs(i).name())) continue;
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes,
                          MostJsonBytes(response.outputs(i), response.raw_output_contents(i)));
    ABSL_ASSIGN_OR_RETURN(inferred.reservations.emplace_back(),
                          memory.Reserve(bytes, "an output as JSON"));
  }
  return absl::OkStatus();
}

HttpReply HttpReply::Generated(InferReply inferred) {
  const inference::ModelInferResponse& response = inferred.message;
  HttpReply reply{.body = OpenReply(response), .reservations = std::move(inferred.reservations)};
  std::string& json = reply.body;
  for (const auto& [name, value] : response.parameters())
    absl::StrAppend(&json, ",", JsonString(name), ":", ToJson(value));
  for (int i = 0; i < response.outputs_size(); ++i) {
    const Tensor& tensor = response.outputs(i);
    const bool is_bare = ElementCount(tensor.shape()) == 1;
    absl::StrAppend(&json, ",", JsonString(tensor.name()), is_bare ? ":" : ":[");
    AppendElements(tensor, response.raw_output_contents(i), json);
    if (!is_bare) json += ']';
  }
  json += '}';
  return reply;
}

HttpReply HttpReply::Inferred(const inference::ModelInferRequest& request, InferReply inferred) {
  inference::ModelInferResponse& response = inferred.message;
  HttpReply reply{.body = OpenReply(response), .reservations = std::move(inferred.reservations)};
  std::string& json = reply.body;
  if (const std::string parameters = CustomParametersAsJson(response.parameters());
      !parameters.empty())
    absl::StrAppend(&json, R"(,"parameters":)", parameters);
  json += R"(,"outputs":[)";
  for (int i = 0; i < response.outputs_size(); ++i) {
    const Tensor& tensor = response.outputs(i);
    const std::string_view data = response.raw_output_contents(i);
    absl::StrAppend(&json, i > 0 ? "," : "", R"({"name":)", JsonString(tensor.name()),
                    R"(,"datatype":")", tensor.datatype(), R"(","shape":[)",
                    absl::StrJoin(tensor.shape(), ","), "],");
    // Triton's C++ client takes any parameters to mean binary data.
    if (tensor.parameters().contains(kRegionParameter)) {
      json.back() = '}';
    } else if (WantsBinary(request, tensor.name())) {
      absl::StrAppend(&json, R"("parameters":{"binary_data_size":)", data.size(), "}}");
      reply.binary.push_back(std::move(*response.mutable_raw_output_contents(i)));
    } else {
      json += R"("data":[)";
      AppendElements(tensor, data, json);
      json += "]}";
    }
  }
  json += "]}";
  return reply;
}

}  // namespace quern::api
