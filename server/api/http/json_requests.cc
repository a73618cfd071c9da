#include "server/api/http/json_requests.h"

#include "absl/strings/escaping.h"
#include "graph/ir/packed_strings.h"
#include "server/api/elements.h"
#include "server/api/http/json_text.h"
#include "server/api/inference_messages.h"
#include "simdjson.h"

namespace quern::api {
namespace {

namespace dom = simdjson::dom;

// For the faults that ToStrictJson does not find.
std::string_view Explain(simdjson::error_code error) {
  switch (error) {
    case simdjson::UTF8_ERROR:
      return "it is not UTF-8 text";
    case simdjson::STRING_ERROR:
      return "a string has an escape that JSON lacks";
    case simdjson::UNESCAPED_CHARS:
      return "a string holds a line break or another control character";
    case simdjson::NUMBER_ERROR:
      return "a number is malformed";
    case simdjson::DEPTH_ERROR:
      return "it is nested too deeply";
    case simdjson::MEMALLOC:
      return "there is no memory to parse it";
    default:
      return "a comma, a colon or a bracket is missing or out of place";
  }
}

absl::StatusOr<dom::object> ParseObject(dom::parser& parser, std::string_view json) {
  ABSL_RETURN_IF_ERROR(CheckStartsAsObject(json));
  dom::object object;
  // Nearly every request is strict JSON already, and is read only once.
  if (parser.parse(json.data(), json.size()).get(object) == simdjson::SUCCESS) return object;
  ABSL_ASSIGN_OR_RETURN(const std::string strict, ToStrictJson(json),
                        _.SetPrepend() << "expected a JSON object: ");
  const simdjson::error_code error = parser.parse(strict.data(), strict.size()).get(object);
  if (error == simdjson::SUCCESS) return object;
  return InvalidArgument("expected a JSON object: ", Explain(error));
}

// It is small, so no budget counts it.
absl::StatusOr<dom::object> ParseSettingsObject(dom::parser& parser, std::string_view json) {
  constexpr size_t kMostBytes = 4096;
  if (json.size() <= kMostBytes) return ParseObject(parser, json);
  return InvalidArgument("expected settings of at most ", kMostBytes, " bytes");
}

// Leaves `value` alone if there is no such member.
template <typename T>
absl::Status ReadOptional(dom::object object, std::string_view key, std::optional<T>& value) {
  dom::element member;
  if (object[key].get(member) != simdjson::SUCCESS || member.is_null()) return absl::OkStatus();
  if (member.get(value.emplace()) == simdjson::SUCCESS) return absl::OkStatus();
  return InvalidArgument("expected '", key, "' to be ",
                         std::is_same_v<T, dom::array>    ? "an array"
                         : std::is_same_v<T, dom::object> ? "an object"
                                                          : "a string");
}

template <typename T>
absl::StatusOr<T> Read(dom::object object, std::string_view key) {
  std::optional<T> value;
  ABSL_RETURN_IF_ERROR(ReadOptional(object, key, value));
  if (!value) return InvalidArgument("'", key, "' is missing");
  return *value;
}

std::optional<Element> AsElement(dom::element item) {
  if (item.is_bool()) return item.get_bool().value_unsafe();
  if (item.is_int64()) return item.get_int64().value_unsafe();
  if (item.is_uint64()) return item.get_uint64().value_unsafe();
  if (item.is_double()) return item.get_double().value_unsafe();
  if (item.is_string()) return ParseNonFinite(item.get_string().value_unsafe());
  return std::nullopt;
}

// It sets nothing for a null, an array or an object.
void ReadParameter(dom::element value, inference::InferParameter& parameter) {
  if (value.is_string()) parameter.set_string_param(value.get_string().value_unsafe());
  if (value.is_bool()) parameter.set_bool_param(value.get_bool().value_unsafe());
  if (value.is_double()) parameter.set_double_param(value.get_double().value_unsafe());
  if (value.is_uint64()) parameter.set_uint64_param(value.get_uint64().value_unsafe());
  if (value.is_int64()) parameter.set_int64_param(value.get_int64().value_unsafe());
}

template <typename Message>
absl::Status ReadParameters(dom::object object, Message& message) {
  std::optional<dom::object> parameters;
  ABSL_RETURN_IF_ERROR(ReadOptional(object, "parameters", parameters));
  if (!parameters) return absl::OkStatus();
  for (const dom::key_value_pair member : *parameters)
    ReadParameter(member.value, (*message.mutable_parameters())[std::string(member.key)]);
  return absl::OkStatus();
}

// Arrays may nest. Returns how many elements there were.
absl::StatusOr<int64_t> AppendData(dom::element item, DataType type, std::string& data) {
  if (item.is_array()) {
    int64_t count = 0;
    for (const dom::element inner : dom::array(item.get_array().value_unsafe())) {
      ABSL_ASSIGN_OR_RETURN(const int64_t own, AppendData(inner, type, data));
      count += own;
    }
    return count;
  }
  if (type == DataType::kString && item.is_string()) {
    AppendPacked(item.get_string().value_unsafe(), data);
    return 1;
  }
  const std::optional<Element> element = AsElement(item);
  if (type != DataType::kString && element && AppendElement(type, *element, data)) return 1;
  return InvalidArgument(simdjson::minify(item).substr(0, 40), " is no ", type);
}

// For a request that gives no shape. The last open axis takes what the fixed ones leave.
absl::Status AddUnshapedInput(const Port& port, int64_t elements, std::string_view data,
                              InferMessage& message) {
  Dims shape = port.type.shape;
  const auto last_open = std::ranges::find(shape.rbegin(), shape.rend(), kOpen);
  std::ranges::replace(shape, kOpen, 1);
  if (const int64_t fixed = ElementCount(shape); last_open != shape.rend() && fixed > 0)
    *last_open = elements / fixed;
  if (!CheckShape(shape).ok() || ElementCount(shape) != elements)
    return InvalidArgument("input '", port.name, "': ", elements,
                           " elements do not fill the shape ", ToString(port.type.shape));
  inference::ModelInferRequest::InferInputTensor& tensor = *message.fields.add_inputs();
  tensor.set_name(port.name);
  tensor.set_datatype(ProtocolName(port.type.data_type));
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  message.raw.push_back(data);
  return absl::OkStatus();
}

absl::Status ReadFlatMembers(dom::object object, const Ports& ports, bool is_nested,
                             InferMessage& message) {
  for (const auto [key, value] : object) {
    const auto port = std::ranges::find(ports.inputs, key, &Port::name);
    if (port != ports.inputs.end()) {
      std::string& data = *message.fields.add_raw_input_contents();
      ABSL_ASSIGN_OR_RETURN(const int64_t elements, AppendData(value, port->type.data_type, data),
                            _.SetPrepend() << "input '" << key << "': ");
      ABSL_RETURN_IF_ERROR(AddUnshapedInput(*port, elements, data, message));
    } else if (!is_nested && key == "parameters" && value.is_object()) {
      ABSL_RETURN_IF_ERROR(
          ReadFlatMembers(value.get_object().value_unsafe(), ports, /*is_nested=*/true, message));
    } else if (!is_nested && key == "id" && value.is_string()) {
      message.fields.set_id(value.get_string().value_unsafe());
    } else if (value.is_array() || value.is_object() || value.is_null()) {
      return InvalidArgument(
          "'", key,
          "' is no input of the model, and a parameter must be a string, a number or a bool");
    } else {
      ReadParameter(value, (*message.fields.mutable_parameters())[std::string(key)]);
    }
  }
  return absl::OkStatus();
}

absl::Status ReadInput(dom::object object, inference::ModelInferRequest::InferInputTensor& tensor,
                       std::string_view& binary, InferMessage& message) {
  ABSL_ASSIGN_OR_RETURN(*tensor.mutable_datatype(), Read<std::string_view>(object, "datatype"));
  ABSL_ASSIGN_OR_RETURN(const dom::array shape, Read<dom::array>(object, "shape"));
  for (const dom::element extent : shape) {
    const std::optional<Element> number = AsElement(extent);
    std::string whole;
    if (!number || !AppendElement(DataType::kInt64, *number, whole))
      return InvalidArgument("expected integers as its shape");
    tensor.add_shape(std::get<int64_t>(ElementAt(DataType::kInt64, whole, 0)));
  }
  if (tensor.parameters().contains(kRegionParameter)) return absl::OkStatus();
  if (const auto size = tensor.parameters().find("binary_data_size");
      size != tensor.parameters().end()) {
    const int64_t bytes = size->second.int64_param();
    if (bytes < 0 || bytes > std::ssize(binary))
      return InvalidArgument("expected ", bytes, " bytes of binary data, got ", binary.size());
    message.raw.push_back(binary.substr(0, bytes));
    binary.remove_prefix(bytes);
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const DataType type, ParseProtocolName(tensor.datatype()));
  ABSL_RETURN_IF_ERROR(Read<dom::array>(object, "data").status());
  std::string& bytes = *message.fields.add_raw_input_contents();
  ABSL_RETURN_IF_ERROR(AppendData(object["data"].value_unsafe(), type, bytes).status());
  message.raw.emplace_back(bytes);
  return absl::OkStatus();
}

// Reads what inputs and outputs have in common.
template <typename Tensor>
absl::StatusOr<dom::object> ReadTensor(dom::element item, Tensor& tensor) {
  dom::object object;
  if (item.get(object) != simdjson::SUCCESS)
    return InvalidArgument("expected an object for each tensor");
  ABSL_ASSIGN_OR_RETURN(*tensor.mutable_name(), Read<std::string_view>(object, "name"),
                        _.SetPrepend() << "a tensor: ");
  ABSL_RETURN_IF_ERROR(ReadParameters(object, tensor));
  return object;
}

}  // namespace

absl::StatusOr<InferMessage> ParseInferRequest(std::string_view json, std::string_view binary) {
  dom::parser parser;
  ABSL_ASSIGN_OR_RETURN(const dom::object body, ParseObject(parser, json));
  InferMessage message;
  inference::ModelInferRequest& request = message.fields;
  std::optional<std::string_view> id;
  ABSL_RETURN_IF_ERROR(ReadOptional(body, "id", id));
  request.set_id(id.value_or(""));
  ABSL_RETURN_IF_ERROR(ReadParameters(body, request));
  ABSL_ASSIGN_OR_RETURN(const dom::array inputs, Read<dom::array>(body, "inputs"));
  for (const dom::element item : inputs) {
    auto& tensor = *request.add_inputs();
    ABSL_ASSIGN_OR_RETURN(const dom::object object, ReadTensor(item, tensor));
    ABSL_RETURN_IF_ERROR(ReadInput(object, tensor, binary, message)).SetPrepend()
        << "input '" << tensor.name() << "': ";
  }
  if (!binary.empty())
    return InvalidArgument(binary.size(), " bytes of binary data belong to no input");
  std::optional<dom::array> outputs;
  ABSL_RETURN_IF_ERROR(ReadOptional(body, "outputs", outputs));
  if (!outputs) return message;
  for (const dom::element item : *outputs) {
    ABSL_RETURN_IF_ERROR(ReadTensor(item, *request.add_outputs()).status());
  }
  return message;
}

absl::StatusOr<InferMessage> ParseRawRequest(std::string_view body, const Ports& ports) {
  const auto is_needed = [](const Port& port) { return port.is_shown() && !port.is_optional; };
  const auto port = std::ranges::find_if(ports.inputs, is_needed);
  if (std::ranges::count_if(ports.inputs, is_needed) != 1 ||
      std::ranges::count(port->type.shape, kOpen) > (port->has_batch_axis ? 2 : 1)) {
    return InvalidArgument(
        "an Inference-Header-Content-Length of 0 needs a model of one input with at most one open "
        "axis; "
        "describe the inputs in JSON");
  }
  InferMessage message;
  (*message.fields.mutable_parameters())["binary_data_output"].set_bool_param(true);
  const DataType type = port->type.data_type;
  const int64_t elements = type == DataType::kString ? 1 : std::ssize(body) / ElementBytes(type);
  if (type == DataType::kString) {
    AppendPacked(body, *message.fields.add_raw_input_contents());
    body = message.fields.raw_input_contents(0);
  }
  ABSL_RETURN_IF_ERROR(AddUnshapedInput(*port, elements, body, message));
  return message;
}

absl::StatusOr<InferMessage> ParseGenerateRequest(std::string_view json, const Ports& ports) {
  dom::parser parser;
  ABSL_ASSIGN_OR_RETURN(const dom::object body, ParseObject(parser, json));
  InferMessage message;
  ABSL_RETURN_IF_ERROR(ReadFlatMembers(body, ports, /*is_nested=*/false, message));
  return message;
}

absl::StatusOr<inference::LogSettingsRequest> ParseLogRequest(std::string_view json) {
  dom::parser parser;
  ABSL_ASSIGN_OR_RETURN(const dom::object body, ParseSettingsObject(parser, json));
  inference::LogSettingsRequest request;
  for (const auto [key, given] : body) {
    // A value of any other kind stays unset, and is refused with what its key expects.
    auto& value = (*request.mutable_settings())[key];
    if (bool truth = false; given.get(truth) == simdjson::SUCCESS) value.set_bool_param(truth);
    if (std::string_view text; given.get(text) == simdjson::SUCCESS) value.set_string_param(text);
    if (uint64_t number = 0; given.get(number) == simdjson::SUCCESS && number <= UINT32_MAX)
      value.set_uint32_param(static_cast<uint32_t>(number));
  }
  return request;
}

absl::StatusOr<inference::TraceSettingRequest> ParseTraceRequest(std::string_view json) {
  dom::parser parser;
  ABSL_ASSIGN_OR_RETURN(const dom::object body, ParseSettingsObject(parser, json));
  inference::TraceSettingRequest request;
  for (const auto [key, given] : body) {
    auto& values = (*request.mutable_settings())[key];
    // Anything but a string passes as its JSON, which suits a number and names any other mistake.
    const auto add = [&](dom::element value) {
      values.add_value(value.is_string() ? std::string(value.get_string().value_unsafe())
                                         : simdjson::minify(value));
    };
    if (dom::array list; given.get(list) == simdjson::SUCCESS) {
      for (const dom::element value : list) add(value);
    } else if (!given.is_null()) {
      add(given);
    }
  }
  return request;
}

absl::StatusOr<inference::RepositoryModelUnloadRequest> ParseUnloadRequest(std::string_view json) {
  dom::parser parser;
  ABSL_ASSIGN_OR_RETURN(const dom::object body, ParseObject(parser, json));
  inference::RepositoryModelUnloadRequest request;
  for (const char* name : {"unload_dependents", "quern.must_exist"}) {
    if (bool truth = false; body["parameters"][name].get(truth) == simdjson::SUCCESS)
      (*request.mutable_parameters())[name].set_bool_param(truth);
  }
  return request;
}

absl::StatusOr<inference::RepositoryModelLoadRequest> ParseLoadRequest(std::string_view json) {
  dom::parser parser;
  ABSL_ASSIGN_OR_RETURN(const dom::object body, ParseObject(parser, json));
  std::optional<dom::object> parameters;
  ABSL_RETURN_IF_ERROR(ReadOptional(body, "parameters", parameters));
  inference::RepositoryModelLoadRequest request;
  if (!parameters) return request;
  for (const dom::key_value_pair member : *parameters) {
    const bool is_file = member.key.starts_with("file:");
    if (!is_file && member.key != "config") continue;
    inference::ModelRepositoryParameter& parameter =
        (*request.mutable_parameters())[std::string(member.key)];
    std::string_view text;
    if (member.value.get(text) != simdjson::SUCCESS ||
        (is_file && !absl::Base64Unescape(text, parameter.mutable_bytes_param()))) {
      return InvalidArgument("expected '", member.key, "' to be a string",
                             is_file ? " in base64" : "");
    }
    if (!is_file) parameter.set_string_param(text);
  }
  return request;
}

}  // namespace quern::api
