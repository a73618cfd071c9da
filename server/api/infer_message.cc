#include "server/api/infer_message.h"

#include "absl/status/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "graph/ir/errors.h"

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
    // The fields are held twice while they are parsed, and a list may be half empty.
    if (const int64_t needed = std::ssize(rest_) + length; needed > counted_bytes_) {
      counted_bytes_ = needed + needed / 8;
      message_.reservation.reset();
      ABSL_ASSIGN_OR_RETURN(message_.reservation,
                            memory_.Reserve(3 * counted_bytes_, "the request"));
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
  int64_t counted_bytes_ = kNotableBytes;
};

absl::Status ParseInto(InferMessage& message, io::ZeroCopyInputStream& stream, int64_t bytes,
                       MemoryBudget& memory) {
  ABSL_ASSIGN_OR_RETURN(const std::string rest, Sieve(stream, bytes, memory, message).Run());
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
