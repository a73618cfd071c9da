#include "server/api/infer_message.h"

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "graph/ir/errors.h"
#include "utf8_validity.h"

namespace quern::api {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr int64_t kNotableBytes = 64 << 10;

// Takes the raw contents out of a request as it streams past.
class Sieve {
 public:
  Sieve(io::ZeroCopyInputStream& stream, int64_t bytes, MemoryBudget& memory, InferMessage& message)
      : input_(&stream), bytes_(bytes), memory_(memory), message_(message) {}

  // Returns the other fields.
  absl::StatusOr<std::string> Run() && {
    constexpr uint32_t kRawTag =
        Wire::MakeTag(inference::ModelInferRequest::kRawInputContentsFieldNumber,
                      Wire::WIRETYPE_LENGTH_DELIMITED);
    while (input_.CurrentPosition() < bytes_) {
      const uint32_t tag = input_.ReadTag();
      int length = 0;
      if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED &&
          (!input_.ReadVarintSizeAsInt(&length) || length > bytes_ - input_.CurrentPosition())) {
        return Unreadable();
      }
      ABSL_RETURN_IF_ERROR(tag == kRawTag ? TakeRaw(length) : KeepField(tag, length));
    }
    return std::move(rest_);
  }

 private:
  absl::Status TakeRaw(int length) {
    constexpr size_t kMostTensors = 1 << 16;
    // Once this is used up, tensors lie unaligned, and are copied when they are decoded.
    constexpr int64_t kPaddingBytes = 4 << 10;
    if (message_.raw.size() == kMostTensors)
      return InvalidArgument("expected up to ", kMostTensors, " raw_input_contents");
    const int64_t unread = bytes_ - input_.CurrentPosition();
    if (message_.raw.empty() && message_.refusal.ok()) {
      absl::StatusOr<Buffer> buffer =
          Buffer::Create(memory_, unread + kPaddingBytes, "the request");
      message_.refusal = buffer.status();
      if (buffer.ok()) message_.buffer = *std::move(buffer);
      free_ = message_.buffer.bytes();
    }
    if (!message_.refusal.ok()) return input_.Skip(length) ? absl::OkStatus() : Unreadable();
    const int64_t padding = -reinterpret_cast<intptr_t>(free_.data()) & (Buffer::kAlignment - 1);
    if (padding + unread <= std::ssize(free_)) free_ = free_.subspan(padding);
    if (!input_.ReadRaw(free_.data(), length)) return Unreadable();
    message_.raw.emplace_back(free_.data(), length);
    free_ = free_.subspan(length);
    return absl::OkStatus();
  }

  absl::Status KeepField(uint32_t tag, int length) {
    // No message of the protocol has a group, whose length cannot be known beforehand.
    if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) return Unreadable();
    // A string that grows is held twice for a moment.
    if (const int64_t needed = std::ssize(rest_) + length; needed > counted_bytes_) {
      const int64_t wanted = needed + needed / 8;
      absl::StatusOr<Reservation> more =
          memory_.Reserve(2 * (wanted - counted_bytes_), "the request");
      message_.refusal.Update(more.status());
      // Without its large fields, the rest can still name the request in the refusal.
      if (!more.ok()) return length > 0 && input_.Skip(length) ? absl::OkStatus() : more.status();
      counted_bytes_ = wanted;
      reservations_.push_back(*std::move(more));
    }
    std::string head;
    {
      io::StringOutputStream sink(&head);
      io::CodedOutputStream output(&sink);
      if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED) {
        output.WriteTag(tag);
        output.WriteVarint32(length);
      } else if (!Wire::SkipField(&input_, tag, &output)) {
        return Unreadable();
      }
    }
    rest_ += head;
    const size_t start = rest_.size();
    rest_.resize(start + length);
    return input_.ReadRaw(rest_.data() + start, length) ? absl::OkStatus() : Unreadable();
  }

  io::CodedInputStream input_;
  const int64_t bytes_;
  MemoryBudget& memory_;
  InferMessage& message_;
  std::span<char> free_;
  std::string rest_;
  std::vector<Reservation> reservations_;
  int64_t counted_bytes_ = kNotableBytes;
};

// Calls visit(number, content) for each field, until the end or a fault. The content is empty
// unless it has a length.
void ForEachField(std::string_view wire, absl::FunctionRef<void(int, std::string_view)> visit) {
  io::CodedInputStream input(reinterpret_cast<const uint8_t*>(wire.data()),
                             static_cast<int>(wire.size()));
  while (const uint32_t tag = input.ReadTag()) {
    const Wire::WireType type = Wire::GetTagWireType(tag);
    const bool is_bracket = type == Wire::WIRETYPE_START_GROUP || type == Wire::WIRETYPE_END_GROUP;
    int length = 0;
    if (type == Wire::WIRETYPE_LENGTH_DELIMITED
            ? !input.ReadVarintSizeAsInt(&length) || !input.Skip(length)
            : !is_bracket && !Wire::SkipField(&input, tag))
      return;
    visit(Wire::GetTagFieldNumber(tag), wire.substr(input.CurrentPosition() - length, length));
  }
}

// A byte on the wire may become eight in a list of integers, and two a whole message.
int64_t MostParsedBytes(const google::protobuf::Descriptor& type, std::string_view wire) {
  using Field = google::protobuf::FieldDescriptor;
  constexpr int64_t kFieldBytes = 64, kMessageBytes = 256;
  int64_t bytes = kMessageBytes;
  ForEachField(wire, [&](int number, std::string_view content) {
    const Field* field = type.FindFieldByNumber(number);
    bytes += kFieldBytes;
    if (field != nullptr && field->message_type() != nullptr) {
      bytes += MostParsedBytes(*field->message_type(), content);
    } else if (field != nullptr && field->is_packable() && field->type() != Field::TYPE_FLOAT &&
               field->type() != Field::TYPE_DOUBLE) {
      // Each number ends in such a byte, and a list may be half empty.
      bytes += 16 * std::ranges::count_if(content, [](uint8_t byte) { return byte < 0x80; });
    } else {
      bytes += std::ssize(content);
    }
  });
  return bytes;
}

// All that a refusal needs.
void ParseNames(std::string_view wire, inference::ModelInferRequest& request) {
  using Request = inference::ModelInferRequest;
  ForEachField(wire, [&](int number, std::string_view content) {
    if (std::ssize(content) >= kNotableBytes || !utf8_range::IsStructurallyValid(content)) return;
    if (number == Request::kModelNameFieldNumber) request.set_model_name(content);
    if (number == Request::kModelVersionFieldNumber) request.set_model_version(content);
    if (number == Request::kIdFieldNumber) request.set_id(content);
  });
}

absl::Status ParseInto(InferMessage& message, io::ZeroCopyInputStream& stream, int64_t bytes,
                       MemoryBudget& memory) {
  ABSL_ASSIGN_OR_RETURN(const std::string rest, Sieve(stream, bytes, memory, message).Run());
  if (std::ssize(rest) >= kNotableBytes) {
    const int64_t most = MostParsedBytes(*inference::ModelInferRequest::descriptor(), rest);
    absl::StatusOr<Reservation> room = memory.Reserve(std::ssize(rest) + most, "the request");
    if (!room.ok()) {
      ParseNames(rest, message.fields);
      return room.status();
    }
    message.reservation = *std::move(room);
  }
  if (!message.fields.ParseFromString(rest)) return Unreadable();
  message.reservation.reset();
  ABSL_ASSIGN_OR_RETURN(message.reservation,
                        ReserveParsed(message.fields, std::ssize(rest), memory));
  return absl::OkStatus();
}

}  // namespace

absl::Status Unreadable() {
  return absl::InternalError("its message is not the protobuf that the call takes");
}

absl::StatusOr<Reservation> ReserveParsed(const google::protobuf::Message& message,
                                          int64_t wire_bytes, MemoryBudget& memory) {
  if (wire_bytes < kNotableBytes) return nullptr;
  return memory.Reserve(static_cast<int64_t>(message.SpaceUsedLong()), "the request");
}

InferMessage InferMessage::Parse(io::ZeroCopyInputStream& stream, int64_t bytes,
                                 MemoryBudget& memory) {
  InferMessage message;
  const absl::Status status = ParseInto(message, stream, bytes, memory);
  message.refusal.Update(status);
  return message;
}

}  // namespace quern::api
