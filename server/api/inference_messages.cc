#include "server/api/inference_messages.h"

#include <climits>
#include <list>

namespace quern::api {
namespace {

constexpr std::pair<DataType::Storage, std::string_view> kProtocolNames[] = {
    {DataType::kFloat32, "FP32"},  {DataType::kFloat64, "FP64"},  {DataType::kFloat16, "FP16"},
    {DataType::kBfloat16, "BF16"}, {DataType::kInt8, "INT8"},     {DataType::kInt16, "INT16"},
    {DataType::kInt32, "INT32"},   {DataType::kInt64, "INT64"},   {DataType::kUint8, "UINT8"},
    {DataType::kUint16, "UINT16"}, {DataType::kUint32, "UINT32"}, {DataType::kUint64, "UINT64"},
    {DataType::kBool, "BOOL"},
};

// Little-endian, so a narrower element is the first bytes of the field's.
template <typename T>
absl::StatusOr<std::string> Narrowed(const google::protobuf::RepeatedField<T>& values,
                                     DataType type) {
  std::string bytes;
  const auto element_bytes = static_cast<size_t>(ElementBytes(type));
  bytes.reserve(values.size() * element_bytes);
  for (const T& value : values) {
    if (sizeof(T) > element_bytes && !Holds(type, static_cast<int64_t>(value))) {
      return InvalidArgument(value, " is no ", type);
    }
    bytes.append(reinterpret_cast<const char*>(&value), element_bytes);
  }
  return bytes;
}

absl::StatusOr<std::string> TypedContents(const inference::InferTensorContents& contents,
                                          DataType type) {
  switch (type.storage()) {
    case DataType::kFloat32:
      return Narrowed(contents.fp32_contents(), type);
    case DataType::kFloat64:
      return Narrowed(contents.fp64_contents(), type);
    case DataType::kInt8:
    case DataType::kInt16:
    case DataType::kInt32:
      return Narrowed(contents.int_contents(), type);
    case DataType::kInt64:
      return Narrowed(contents.int64_contents(), type);
    case DataType::kUint8:
    case DataType::kUint16:
    case DataType::kUint32:
      return Narrowed(contents.uint_contents(), type);
    case DataType::kUint64:
      return Narrowed(contents.uint64_contents(), type);
    case DataType::kBool:
      return Narrowed(contents.bool_contents(), type);
    default:
      return InvalidArgument(type, " must come in raw_input_contents");
  }
}

// Ignoring one of these would answer another question than the one asked.
template <typename Tensor>
absl::Status RefuseExtensions(const Tensor& tensor) {
  for (const char* parameter : {"shared_memory_region", "classification"}) {
    if (!tensor.parameters().contains(parameter)) continue;
    return Unimplemented("tensor '", tensor.name(), "': parameter '", parameter,
                         "' is not supported");
  }
  return absl::OkStatus();
}

absl::StatusOr<InferRequest::Input> DecodeInput(const inference::ModelInferRequest& message,
                                                int index, std::list<std::string>& converted) {
  const inference::ModelInferRequest::InferInputTensor& tensor = message.inputs(index);
  InferRequest::Input input{tensor.name(),
                            {.shape = {tensor.shape().begin(), tensor.shape().end()}}};
  ABSL_ASSIGN_OR_RETURN(input.type.data_type, ParseProtocolName(tensor.datatype()));
  if (message.raw_input_contents().empty()) {
    ABSL_ASSIGN_OR_RETURN(converted.emplace_back(),
                          TypedContents(tensor.contents(), input.type.data_type));
    input.data = converted.back();
  } else if (tensor.contents().ByteSizeLong() > 0) {
    return InvalidArgument("contents cannot be mixed with raw_input_contents");
  } else {
    input.data = message.raw_input_contents(index);
  }
  return input;
}

// `converted` keeps the data of inputs that did not come raw.
absl::StatusOr<InferRequest> Decode(const inference::ModelInferRequest& message,
                                    std::list<std::string>& converted) {
  InferRequest request;
  for (const auto& input : message.inputs()) ABSL_RETURN_IF_ERROR(RefuseExtensions(input));
  const int blobs = message.raw_input_contents_size();
  if (blobs != 0 && blobs != message.inputs_size()) {
    return InvalidArgument("expected raw_input_contents for each of the ", message.inputs_size(),
                           " inputs, got ", blobs);
  }
  for (int i = 0; i < message.inputs_size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(request.inputs.emplace_back(), DecodeInput(message, i, converted),
                          _.SetPrepend() << "input '" << message.inputs(i).name() << "': ");
  }
  for (const auto& output : message.outputs()) {
    ABSL_RETURN_IF_ERROR(RefuseExtensions(output));
    request.outputs.emplace_back(output.name());
  }
  return request;
}

}  // namespace

std::string_view ProtocolName(DataType type) {
  return std::ranges::find(kProtocolNames, type.storage(),
                           [](const auto& entry) { return entry.first; })
      ->second;
}

absl::StatusOr<DataType> ParseProtocolName(std::string_view name) {
  for (const auto& [type, known] : kProtocolNames) {
    if (known == name) return type;
  }
  return InvalidArgument("expected a numeric datatype such as FP32, got '", name, "'");
}

absl::Status Infer(ModelRegistry& models, const inference::ModelInferRequest& request,
                   inference::ModelInferResponse& response, std::function<bool()> has_left) {
  // A message holds 2 GiB, names and shapes included.
  constexpr int64_t kMaxOutputBytes = INT_MAX - (1 << 20);
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model,
                        models.Find(request.model_name(), request.model_version()));
  std::list<std::string> converted;
  absl::StatusOr<InferRequest> decoded = Decode(request, converted);
  if (decoded.ok()) decoded->caller = {std::move(has_left), kMaxOutputBytes};
  ABSL_ASSIGN_OR_RETURN(InferResponse result, model->Infer(decoded));
  response.set_model_name(model->name());
  response.set_model_version(absl::StrCat(model->version()));
  response.set_id(request.id());
  for (auto& [name, output] : result.outputs) {
    inference::ModelInferResponse::InferOutputTensor& tensor = *response.add_outputs();
    tensor.set_name(name);
    tensor.set_datatype(ProtocolName(output.type.data_type));
    tensor.mutable_shape()->Assign(output.type.shape.begin(), output.type.shape.end());
    response.add_raw_output_contents(std::move(output.data));
  }
  return absl::OkStatus();
}

}  // namespace quern::api
