#include "server/api/grpc/wire.h"

#include <malloc.h>

#include "absl/status/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace quern::api {
namespace {

// It frees each slice once it has been read.
class SliceReader final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit SliceReader(grpc::ByteBuffer& buffer) : size_(static_cast<int64_t>(buffer.Length())) {
    // Only a buffer that was never filled fails, and that has no slices.
    static_cast<void>(buffer.Dump(&slices_));
    buffer.Clear();
  }

  int64_t size() const { return size_; }

  bool Next(const void** data, int* size) override {
    while (unread_ == 0) {
      if (next_ > 0) slices_[next_ - 1] = grpc::Slice();
      if (next_ == slices_.size()) return false;
      unread_ = static_cast<int>(slices_[next_++].size());
      // Slices are small, so the C library would keep their memory while the copy grows.
      if (position_ - trimmed_at_ > Buffer::kLargestOnHeap) {
        malloc_trim(0);
        trimmed_at_ = position_;
      }
    }
    *data = slices_[next_ - 1].end() - unread_;
    *size = std::exchange(unread_, 0);
    position_ += *size;
    return true;
  }
  void BackUp(int count) override {
    unread_ = count;
    position_ -= count;
  }
  bool Skip(int count) override {
    const void* data = nullptr;
    for (int size = 0; count > 0; count -= size) {
      if (!Next(&data, &size)) return false;
    }
    if (count < 0) BackUp(-count);
    return true;
  }
  int64_t ByteCount() const override { return position_; }

 private:
  const int64_t size_;
  std::vector<grpc::Slice> slices_;
  size_t next_ = 0;
  // Of the slice before `next_`.
  int unread_ = 0;
  int64_t position_ = 0, trimmed_at_ = 0;
};

// What comes before that many bytes of a field.
std::string FieldHead(int number, size_t bytes) {
  using Wire = google::protobuf::internal::WireFormatLite;
  uint8_t head[16];
  uint8_t* end = Wire::WriteTagToArray(number, Wire::WIRETYPE_LENGTH_DELIMITED, head);
  end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(bytes, end);
  return {head, end};
}

std::vector<grpc::Slice> Slices(InferReply reply) {
  constexpr size_t kWorthOwningBytes = 16 << 10;
  struct Tensors {
    google::protobuf::RepeatedPtrField<std::string> contents;
    std::vector<Reservation> reservations;
  };
  const auto tensors = std::make_shared<Tensors>();
  tensors->contents.Swap(reply.message.mutable_raw_output_contents());
  tensors->reservations = std::move(reply.reservations);
  std::vector<grpc::Slice> slices;
  std::string copied = reply.message.SerializeAsString();
  for (std::string& content : tensors->contents) {
    copied +=
        FieldHead(inference::ModelInferResponse::kRawOutputContentsFieldNumber, content.size());
    if (content.size() < kWorthOwningBytes) {
      copied += content;
      continue;
    }
    slices.emplace_back(std::exchange(copied, {}));
    slices.emplace_back(
        content.data(), content.size(),
        [](void* owner) { delete static_cast<std::shared_ptr<Tensors>*>(owner); },
        new std::shared_ptr(tensors));
  }
  if (!copied.empty()) slices.emplace_back(copied);
  return slices;
}

}  // namespace

InferMessage DecodeInferMessage(grpc::ByteBuffer& buffer, MemoryBudget& memory) {
  SliceReader reader(buffer);
  return InferMessage::Parse(reader, reader.size(), memory);
}

absl::StatusOr<Reservation> Decode(grpc::ByteBuffer& buffer, google::protobuf::Message& message,
                                   MemoryBudget& memory) {
  SliceReader reader(buffer);
  ABSL_ASSIGN_OR_RETURN(Reservation reservation, memory.Reserve(reader.size(), "the request"));
  if (!message.ParseFromZeroCopyStream(&reader)) return Unreadable();
  return reservation;
}

absl::StatusOr<grpc::ByteBuffer> Encode(const google::protobuf::Message& message) {
  const size_t bytes = message.ByteSizeLong();
  if (bytes > INT32_MAX) return absl::ResourceExhaustedError("the reply would be over 2 GiB");
  const grpc::Slice slice(bytes);
  // It returns the end, which is known.
  static_cast<void>(message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin())));
  return grpc::ByteBuffer(&slice, 1);
}

grpc::ByteBuffer Encode(InferReply reply) {
  const std::vector<grpc::Slice> slices = Slices(std::move(reply));
  return {slices.data(), slices.size()};
}

grpc::ByteBuffer EncodeForStream(InferReply reply, std::string_view error) {
  inference::ModelStreamInferResponse outer;
  outer.set_error_message(error);
  std::vector<grpc::Slice> slices = Slices(std::move(reply));
  size_t bytes = 0;
  for (const grpc::Slice& slice : slices) bytes += slice.size();
  slices.emplace(
      slices.begin(),
      outer.SerializeAsString() +
          FieldHead(inference::ModelStreamInferResponse::kInferResponseFieldNumber, bytes));
  return {slices.data(), slices.size()};
}

}  // namespace quern::api
