#include "server/api/inference_messages.h"

#include "server/api/classification.h"

namespace quern::api {
namespace {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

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

// 0 if it is absent. Clients differ in which integer they send.
absl::StatusOr<int64_t> ReadCount(const Parameters& parameters, const std::string& name) {
  const auto found = parameters.find(name);
  if (found == parameters.end()) return 0;
  const inference::InferParameter& value = found->second;
  if (value.has_uint64_param())
    return static_cast<int64_t>(std::min<uint64_t>(value.uint64_param(), INT64_MAX));
  if (value.has_int64_param() && value.int64_param() >= 0) return value.int64_param();
  return InvalidArgument("parameter '", name, "': expected an integer of 0 or more");
}

absl::StatusOr<SharedMemory::Window> FindWindow(const SharedMemory& memory,
                                                const Parameters& parameters) {
  ABSL_ASSIGN_OR_RETURN(const int64_t offset, ReadCount(parameters, "shared_memory_offset"));
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, ReadCount(parameters, "shared_memory_byte_size"));
  return memory.Find(parameters.at(kRegionParameter).string_param(), offset, bytes);
}

}  // namespace

InferCall::InferCall(Core& core, const inference::ModelInferRequest& message, Caller caller,
                     bool may_block)
    : core_(core), message_(message) {
  absl::StatusOr<std::shared_ptr<Model>> model =
      core.models.Find(message.model_name(), message.model_version());
  model_found_ = model.status();
  if (model.ok()) ticket_.emplace(*std::move(model), Decode(std::move(caller)), may_block);
}

absl::StatusOr<InferRequest> InferCall::Decode(Caller caller) {
  InferRequest request{.deadline = caller.deadline, .has_left = std::move(caller.has_left)};
  ABSL_ASSIGN_OR_RETURN(request.priority, ReadCount(message_.parameters(), "priority"));
  ABSL_ASSIGN_OR_RETURN(const int64_t timeout, ReadCount(message_.parameters(), "timeout"));
  if (timeout > 0) request.timeout = absl::Microseconds(timeout);
  const int blobs = message_.raw_input_contents_size();
  const int64_t carried = std::ranges::count_if(message_.inputs(), [](const auto& input) {
    return !input.parameters().contains(kRegionParameter);
  });
  if (blobs != 0 && blobs != carried)
    return InvalidArgument("expected raw_input_contents for each of the ", carried, " inputs, got ",
                           blobs);
  std::vector<Reservation> copies;
  int raw = 0;
  for (const auto& input : message_.inputs()) {
    ABSL_ASSIGN_OR_RETURN(request.inputs.emplace_back(), DecodeInput(input, raw, copies),
                          _.SetPrepend() << "input '" << input.name() << "': ");
  }
  for (const auto& output : message_.outputs()) {
    ABSL_ASSIGN_OR_RETURN(deliveries_.emplace_back(), DecodeOutput(output),
                          _.SetPrepend() << "output '" << output.name() << "': ");
    request.outputs.emplace_back(output.name());
  }
  return request;
}

absl::StatusOr<NamedInput> InferCall::DecodeInput(
    const inference::ModelInferRequest::InferInputTensor& tensor, int& raw,
    std::vector<Reservation>& copies) {
  NamedInput input{tensor.name(), {.shape = {tensor.shape().begin(), tensor.shape().end()}}};
  ABSL_ASSIGN_OR_RETURN(input.type.data_type, ParseProtocolName(tensor.datatype()));
  if (tensor.parameters().contains(kRegionParameter)) {
    ABSL_ASSIGN_OR_RETURN(const SharedMemory::Window window,
                          FindWindow(core_.shared_memory, tensor.parameters()));
    // A small message can name much shared memory.
    ABSL_ASSIGN_OR_RETURN(copies.emplace_back(), core_.models.engine().cpu().memory().Reserve(
                                                     window.bytes, "the request"));
    ABSL_ASSIGN_OR_RETURN(converted_.emplace_back(), window.Read());
    input.data = converted_.back();
  } else if (message_.raw_input_contents().empty()) {
    ABSL_ASSIGN_OR_RETURN(converted_.emplace_back(),
                          TypedContents(tensor.contents(), input.type.data_type));
    input.data = converted_.back();
  } else if (tensor.contents().ByteSizeLong() > 0) {
    return InvalidArgument("contents cannot be mixed with raw_input_contents");
  } else {
    input.data = message_.raw_input_contents(raw++);
  }
  return input;
}

absl::StatusOr<InferCall::Delivery> InferCall::DecodeOutput(
    const inference::ModelInferRequest::InferRequestedOutputTensor& tensor) const {
  Delivery delivery;
  ABSL_ASSIGN_OR_RETURN(delivery.classes, ReadCount(tensor.parameters(), "classification"));
  if (!tensor.parameters().contains(kRegionParameter)) return delivery;
  if (delivery.classes > 0) return InvalidArgument("classification cannot go to shared memory");
  ABSL_ASSIGN_OR_RETURN(delivery.window, FindWindow(core_.shared_memory, tensor.parameters()));
  return delivery;
}

absl::Status InferCall::Deliver(const Port& port, Output& output,
                                inference::ModelInferResponse& response) const {
  const auto asked = std::ranges::find_if(
      message_.outputs(), [&](const auto& tensor) { return tensor.name() == port.name; });
  const Delivery delivery = asked != message_.outputs().end()
                                ? deliveries_[asked - message_.outputs().begin()]
                                : Delivery();
  inference::ModelInferResponse::InferOutputTensor& tensor = *response.add_outputs();
  tensor.set_name(port.name);
  tensor.set_datatype(delivery.classes > 0 ? "BYTES" : ProtocolName(output.type.data_type));
  if (delivery.classes > 0) {
    ABSL_ASSIGN_OR_RETURN(Classes classes, Classes::Top(delivery.classes, output.type, output.data,
                                                        port.has_batch_axis, port.labels));
    output.type.shape = std::move(classes.shape);
    output.data = std::move(classes.data);
  } else if (delivery.window) {
    ABSL_RETURN_IF_ERROR(delivery.window->Write(output.data));
    *tensor.mutable_parameters() = asked->parameters();
    (*tensor.mutable_parameters())["shared_memory_byte_size"].set_int64_param(
        std::ssize(output.data));
    output.data.clear();
  }
  tensor.mutable_shape()->Assign(output.type.shape.begin(), output.type.shape.end());
  response.add_raw_output_contents(std::move(output.data));
  return absl::OkStatus();
}

absl::StatusOr<inference::ModelInferResponse> InferCall::Finish() {
  ABSL_RETURN_IF_ERROR(model_found_);
  inference::ModelInferResponse response;
  response.set_id(message_.id());
  ABSL_RETURN_IF_ERROR(
      ticket_->Finish([&](const Model& model, Ticket::Outputs& outputs) -> absl::Status {
        response.set_model_name(model.name());
        response.set_model_version(absl::StrCat(model.version()));
        for (auto& [port, output] : outputs) {
          ABSL_RETURN_IF_ERROR(Deliver(*port, output, response)).SetPrepend()
              << "output '" << port->name << "': ";
        }
        return absl::OkStatus();
      }));
  return response;
}

}  // namespace quern::api
