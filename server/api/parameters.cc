#include "server/api/parameters.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "server/engine/system/text.h"

namespace quern::api {

absl::StatusOr<int64_t> ReadCount(const Parameters& parameters, const std::string& name) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) return 0;
  const inference::InferParameter& value = found->second;
  if (value.has_uint64_param())
    return static_cast<int64_t>(std::min<uint64_t>(value.uint64_param(), INT64_MAX));
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  return InvalidArgument("parameter '", name, "': expected an integer of 0 or more");
}

bool ReadSwitch(const Parameters& parameters, const std::string& name, bool otherwise) {
  const auto found = parameters.find(name);
  return found != parameters.end() ? found->second.bool_param() : otherwise;
}

absl::StatusOr<SequenceStep> ReadSequenceStep(const Parameters& parameters) {
  // A sequence keeps its id for as long as it lives.
  constexpr size_t kMaxIdBytes = 512;
  for (const char* name : {"sequence_start", "sequence_end"}) {
    if (parameters.contains(name) && !parameters.at(name).has_bool_param())
      return InvalidArgument("parameter '", name, "': expected true or false");
  }
  SequenceStep step{.starts = ReadSwitch(parameters, "sequence_start"),
                    .ends = ReadSwitch(parameters, "sequence_end")};
  const auto found = parameters.find("sequence_id");
  if (found == parameters.end()) return step;
  const inference::InferParameter& id = found->second;
  if (id.has_uint64_param()) {
    step.id = id.uint64_param();
  } else if (id.has_int64_param() && id.int64_param() >= 0) {
    step.id = static_cast<uint64_t>(id.int64_param());
  } else if (!id.has_string_param() || id.string_param().size() > kMaxIdBytes) {
    return InvalidArgument(
        "parameter 'sequence_id': expected an integer of 0 or more, or a string of up to ",
        kMaxIdBytes, " bytes");
  } else if (!id.string_param().empty()) {
    step.id = id.string_param();
  }
  return step;
}

std::string ToJson(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param() ? "true" : "false";
  if (parameter.has_int64_param()) return absl::StrCat(parameter.int64_param());
  if (parameter.has_uint64_param()) return absl::StrCat(parameter.uint64_param());
  if (parameter.has_string_param()) return JsonString(parameter.string_param());
  const bool is_number = parameter.has_double_param() && std::isfinite(parameter.double_param());
  return is_number ? absl::StrFormat("%.16e", parameter.double_param()) : "null";
}

std::string CustomParametersAsJson(const Parameters& parameters) {
  constexpr std::string_view kReserved[] = {"sequence_id", "sequence_start", "sequence_end",
                                            "priority",    "timeout",        "binary_data_output"};
  std::string json;
  for (const auto& [name, value] : parameters) {
    if (std::ranges::count(kReserved, name) == 0 && !name.starts_with("triton_"))
      absl::StrAppend(&json, json.empty() ? "{" : ",", JsonString(name), ":", ToJson(value));
  }
  return json.empty() ? "" : json + "}";
}

absl::Status AddFromJson(std::string_view json, Parameters& parameters) {
  if (json.empty()) return absl::OkStatus();
  google::protobuf::Struct object;
  ABSL_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(json, &object));
  for (const auto& [name, value] : object.fields()) {
    inference::InferParameter& parameter = parameters[name];
    const double number = value.number_value();
    if (value.has_bool_value()) {
      parameter.set_bool_param(value.bool_value());
    } else if (value.has_string_value()) {
      parameter.set_string_param(value.string_value());
    } else if (!value.has_number_value()) {
      return InvalidArgument("the response's parameter '", name, "' is no string, number or bool");
    } else if (std::trunc(number) == number && std::abs(number) <= 0x1p53) {
      parameter.set_int64_param(static_cast<int64_t>(number));
    } else {
      parameter.set_double_param(number);
    }
  }
  return absl::OkStatus();
}

}  // namespace quern::api
