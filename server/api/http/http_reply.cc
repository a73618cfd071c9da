#include "server/api/http/http_reply.h"

#include <charconv>
#include <cmath>
#include <cstring>

#include "absl/strings/str_join.h"
#include "google/protobuf/util/json_util.h"
#include "server/api/elements.h"
#include "server/api/inference_messages.h"
#include "server/engine/system/text.h"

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

template <typename Message>
bool ReadSwitch(const Message& message, const char* name, bool otherwise) {
  const auto found = message.parameters().find(name);
  return found != message.parameters().end() ? found->second.bool_param() : otherwise;
}

bool WantsBinary(const inference::ModelInferRequest& request, std::string_view output) {
  const bool all_binary = ReadSwitch(request, "binary_data_output", false);
  for (const auto& asked : request.outputs()) {
    if (asked.name() == output) return ReadSwitch(asked, "binary_data", all_binary);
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

void AppendStrings(std::string_view data, std::string& json) {
  for (uint32_t length = 0; !data.empty(); data.remove_prefix(sizeof(length) + length)) {
    std::memcpy(&length, data.data(), sizeof(length));
    absl::StrAppend(&json, json.back() == '[' ? "" : ",",
                    JsonString(data.substr(sizeof(length), length)));
  }
}

absl::Status AppendNumbers(const Tensor& tensor, std::string_view data, MemoryBudget& memory,
                           HttpReply& reply) {
  std::string& json = reply.body;
  ABSL_ASSIGN_OR_RETURN(const DataType type, ParseProtocolName(tensor.datatype()));
  const size_t count = data.size() / ElementBytes(type);
  ABSL_ASSIGN_OR_RETURN(reply.reservations.emplace_back(),
                        memory.Reserve(count * kMaxNumberBytes, "an output as JSON"));
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) json += ',';
    std::visit([&](auto value) { AppendValue(value, json); }, ElementAt(type, data, i));
  }
  return absl::OkStatus();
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

absl::StatusOr<HttpReply> HttpReply::Inferred(const inference::ModelInferRequest& request,
                                              InferReply inferred, MemoryBudget& memory) {
  inference::ModelInferResponse& response = inferred.message;
  HttpReply reply{.reservations = std::move(inferred.reservations)};
  std::string& json = reply.body = "{";
  if (!response.id().empty()) absl::StrAppend(&json, R"("id":)", JsonString(response.id()), ",");
  absl::StrAppend(&json, R"("model_name":)", JsonString(response.model_name()),
                  R"(,"model_version":)", JsonString(response.model_version()), R"(,"outputs":[)");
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
      if (tensor.datatype() == "BYTES") {
        AppendStrings(data, json);
      } else {
        ABSL_RETURN_IF_ERROR(AppendNumbers(tensor, data, memory, reply));
      }
      json += "]}";
    }
  }
  json += "]}";
  return reply;
}

}  // namespace quern::api
