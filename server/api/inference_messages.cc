#include "server/api/inference_messages.h"

#include "graph/ir/packed_strings.h"
#include "server/api/classification.h"
#include "server/api/parameters.h"

namespace quern::api {
namespace {

using NewBytes = absl::FunctionRef<absl::StatusOr<std::span<char>>(int64_t)>;

// Little-endian, so a narrower element is the first bytes of the field's.
template <typename T>
absl::StatusOr<std::string_view> Narrowed(const google::protobuf::RepeatedField<T>& values,
                                          DataType type, NewBytes allocate) {
  const int64_t element_bytes = ElementBytes(type);
  ABSL_ASSIGN_OR_RETURN(const std::span<char> bytes, allocate(values.size() * element_bytes));
  char* to = bytes.data();
  for (const T& value : values) {
    if (int64_t{sizeof(T)} > element_bytes && !Holds(type, static_cast<int64_t>(value))) {
      return InvalidArgument(value, " is no ", type);
    }
    to = std::copy_n(reinterpret_cast<const char*>(&value), element_bytes, to);
  }
  return std::string_view(bytes.data(), bytes.size());
}

absl::StatusOr<std::string_view> Packed(
    const google::protobuf::RepeatedPtrField<std::string>& elements, NewBytes allocate) {
  std::string packed;
  for (const std::string& element : elements) AppendPacked(element, packed);
  ABSL_ASSIGN_OR_RETURN(const std::span<char> bytes, allocate(std::ssize(packed)));
  std::ranges::copy(packed, bytes.data());
  return std::string_view(bytes.data(), bytes.size());
}

absl::StatusOr<std::string_view> TypedContents(const inference::InferTensorContents& contents,
                                               DataType type, NewBytes allocate) {
  switch (type.storage()) {
    case DataType::kFloat32:
      return Narrowed(contents.fp32_contents(), type, allocate);
    case DataType::kFloat64:
      return Narrowed(contents.fp64_contents(), type, allocate);
    case DataType::kInt8:
    case DataType::kInt16:
    case DataType::kInt32:
      return Narrowed(contents.int_contents(), type, allocate);
    case DataType::kInt64:
      return Narrowed(contents.int64_contents(), type, allocate);
    case DataType::kUint8:
    case DataType::kUint16:
    case DataType::kUint32:
      return Narrowed(contents.uint_contents(), type, allocate);
    case DataType::kUint64:
      return Narrowed(contents.uint64_contents(), type, allocate);
    case DataType::kBool:
      return Narrowed(contents.bool_contents(), type, allocate);
    case DataType::kString:
      return Packed(contents.bytes_contents(), allocate);
    default:
      return InvalidArgument(type, " must come in raw_input_contents");
  }
}

absl::StatusOr<SharedMemory::Window> FindWindow(const SharedMemory& memory,
                                                const Parameters& parameters) {
  ABSL_ASSIGN_OR_RETURN(const int64_t offset, ReadCount(parameters, "shared_memory_offset"));
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, ReadCount(parameters, "shared_memory_byte_size"));
  return memory.Find(parameters.at(kRegionParameter).string_param(), offset, bytes);
}

}  // namespace

InferCall::InferCall(Core& core, const InferMessage& message, MemoryBudget& memory, Caller caller,
                     Manner manner)
    : core_(core),
      message_(message.fields),
      raw_(message.raw),
      memory_(memory),
      manner_(std::move(manner)),
      trace_(std::move(caller.trace)) {
  absl::StatusOr<std::shared_ptr<Model>> model =
      core.models.Find(message_.model_name(), message_.model_version());
  if (!model.ok()) {
    end_ =
        message_.model_name().empty() && !message.refusal.ok() ? message.refusal : model.status();
    return;
  }
  ticket_.emplace(*std::move(model), static_cast<Receiver&>(*this));
  ticket_->Submit(message.refusal.ok() ? Decode(std::move(caller)) : message.refusal,
                  manner_.may_block);
}

InferCall::~InferCall() {
  is_abandoned_ = true;
  const auto has_ended = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return end_.has_value(); };
  const absl::MutexLock lock(mutex_, absl::Condition(&has_ended));
}

absl::StatusOr<RequestTerms> InferCall::DecodeTerms(Caller caller) {
  const Model& model = ticket_->model();
  if (model.is_decoupled() && !manner_.takes_many) {
    return Unimplemented("model '", model.name(),
                         "' is decoupled, so it may give any number of responses; use "
                         "ModelStreamInfer or /generate_stream");
  }
  RequestTerms terms{
      .deadline = caller.deadline,
      .has_left = [this,
                   has_left = std::move(caller.has_left)] { return is_abandoned_ || has_left(); },
      .memory = &memory_};
  const Parameters& parameters = message_.parameters();
  ABSL_ASSIGN_OR_RETURN(terms.priority, ReadCount(parameters, "priority"));
  ABSL_ASSIGN_OR_RETURN(const int64_t timeout, ReadCount(parameters, "timeout"));
  if (timeout > 0) terms.timeout = absl::Microseconds(timeout);
  const bool is_graph = dynamic_cast<const GraphModel*>(&model) != nullptr;
  if (!is_graph || model.sequences() != nullptr) {
    ABSL_ASSIGN_OR_RETURN(terms.sequence, ReadSequenceStep(parameters));
  }
  if (is_graph) return terms;
  terms.id = message_.id();
  terms.parameters = CustomParametersAsJson(parameters);
  return terms;
}

absl::StatusOr<InferRequest> InferCall::Decode(Caller caller) {
  InferRequest request;
  ABSL_ASSIGN_OR_RETURN(request.terms, DecodeTerms(std::move(caller)));
  const int64_t blobs = std::ssize(raw_);
  const int64_t carried = std::ranges::count_if(message_.inputs(), [](const auto& input) {
    return !input.parameters().contains(kRegionParameter);
  });
  if (blobs != 0 && blobs != carried)
    return InvalidArgument("expected raw_input_contents for each of the ", carried, " inputs, got ",
                           blobs);
  size_t raw = 0;
  for (const auto& input : message_.inputs()) {
    ABSL_ASSIGN_OR_RETURN(request.inputs.emplace_back(), DecodeInput(input, raw),
                          _.SetPrepend() << "input '" << input.name() << "': ");
  }
  for (const auto& output : message_.outputs()) {
    ABSL_ASSIGN_OR_RETURN(deliveries_.emplace_back(), DecodeOutput(output),
                          _.SetPrepend() << "output '" << output.name() << "': ");
    request.outputs.emplace_back(output.name());
  }
  if (trace_ && core_.tracer.Choose(*trace_, ticket_->model().name(), message_.id()))
    request.terms.trace = trace_.get();
  return request;
}

absl::StatusOr<std::span<char>> InferCall::NewCopy(int64_t bytes) {
  ABSL_ASSIGN_OR_RETURN(copies_.emplace_back(), Buffer::Create(memory_, bytes, "the request"));
  return copies_.back().bytes();
}

absl::StatusOr<NamedInput> InferCall::DecodeInput(
    const inference::ModelInferRequest::InferInputTensor& tensor, size_t& raw) {
  NamedInput input{tensor.name(), {.shape = {tensor.shape().begin(), tensor.shape().end()}}};
  ABSL_ASSIGN_OR_RETURN(input.type.data_type, ParseProtocolName(tensor.datatype()));
  if (tensor.parameters().contains(kRegionParameter)) {
    ABSL_ASSIGN_OR_RETURN(const SharedMemory::Window window,
                          FindWindow(core_.shared_memory, tensor.parameters()));
    ABSL_ASSIGN_OR_RETURN(const std::span<char> copy, NewCopy(window.bytes));
    ABSL_RETURN_IF_ERROR(window.Read(std::as_writable_bytes(copy)));
    input.data = {copy.data(), copy.size()};
  } else if (raw_.empty()) {
    ABSL_ASSIGN_OR_RETURN(input.data,
                          TypedContents(tensor.contents(), input.type.data_type,
                                        [this](int64_t bytes) { return NewCopy(bytes); }));
  } else if (tensor.contents().ByteSizeLong() > 0) {
    return InvalidArgument("contents cannot be mixed with raw_input_contents");
  } else {
    input.data = raw_[raw++];
  }
  // Kernels need whole elements to be aligned.
  if (input.type.data_type != DataType::kString &&
      reinterpret_cast<intptr_t>(input.data.data()) % ElementBytes(input.type.data_type) != 0) {
    ABSL_ASSIGN_OR_RETURN(const std::span<char> copy, NewCopy(std::ssize(input.data)));
    std::ranges::copy(input.data, copy.data());
    input.data = {copy.data(), copy.size()};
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

absl::Status InferCall::Deliver(const Port& port, Output& output, InferReply& reply) const {
  inference::ModelInferResponse& response = reply.message;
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
    output.data.shrink_to_fit();
    output.reservation.reset();
  }
  tensor.mutable_shape()->Assign(output.type.shape.begin(), output.type.shape.end());
  response.add_raw_output_contents(std::move(output.data));
  reply.reservations.push_back(std::move(output.reservation));
  return absl::OkStatus();
}

absl::Status InferCall::Receive(InferResponse response) {
  InferReply reply;
  reply.message.set_id(message_.id());
  reply.message.set_model_name(ticket_->model().name());
  reply.message.set_model_version(absl::StrCat(ticket_->model().version()));
  if (!response.parameters.empty()) {
    ABSL_RETURN_IF_ERROR(AddFromJson(response.parameters, *reply.message.mutable_parameters()));
  }
  for (auto& [port, output] : response.outputs)
    ABSL_RETURN_IF_ERROR(Deliver(*port, output, reply)).SetPrepend()
        << "output '" << port->name << "': ";
  ABSL_RETURN_IF_ERROR(manner_.check ? manner_.check(reply) : absl::OkStatus());
  if (!response.is_last) {
    // Small responses pile up too, if the client reads none.
    constexpr int64_t kMessageBytes = 1024;
    ABSL_ASSIGN_OR_RETURN(
        reply.reservations.emplace_back(),
        memory_.Reserve(kMessageBytes * (1 + std::ssize(response.outputs)), "a response"));
  }
  const absl::MutexLock lock(mutex_);
  if (response.is_last) {
    last_ = std::move(reply);
  } else {
    earlier_.push_back(std::move(reply));
    manner_.on_news();
  }
  return absl::OkStatus();
}

void InferCall::End(const absl::Status& status) {
  // The lock keeps the call from being destroyed before this is over.
  const absl::MutexLock lock(mutex_);
  end_ = status;
  manner_.on_news();
}

bool InferCall::HasAnswer() const {
  const absl::MutexLock lock(mutex_);
  return HasAnswerLocked();
}

InferCall::Answer InferCall::Next() {
  const absl::MutexLock lock(mutex_, absl::Condition(this, &InferCall::HasAnswerLocked));
  if (earlier_.empty()) {
    const absl::Status status = end_.value_or(absl::OkStatus());
    return {status, status.ok() ? std::move(last_) : std::nullopt, /*is_final=*/true};
  }
  Answer answer{.reply = std::move(earlier_.front())};
  earlier_.pop_front();
  return answer;
}

absl::StatusOr<InferReply> InferCall::Finish() {
  Answer answer = Next();
  ABSL_RETURN_IF_ERROR(answer.status);
  if (!answer.reply) return absl::InternalError("the model gave no response");
  return *std::move(answer.reply);
}

}  // namespace quern::api
