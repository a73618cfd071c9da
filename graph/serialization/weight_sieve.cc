#include "graph/serialization/weight_sieve.h"

#include <map>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

namespace quern {

// The way from one kind of message to the tensors in it, by field numbers.
struct WeightSieve::Schema {
  static const Schema& Of(GraphFormat format);

  std::map<uint64_t, const Schema*> messages;
  // In a tensor, the field with its bytes.
  uint64_t data_field = 0;
};

const WeightSieve::Schema& WeightSieve::Schema::Of(GraphFormat format) {
  static const struct Schemas {
    Schema onnx_tensor{.data_field = 9};
    Schema onnx_attribute{{{5, &onnx_tensor}, {6, &onnx_graph}}};
    Schema onnx_node{{{5, &onnx_attribute}}};
    Schema onnx_graph{{{1, &onnx_node}, {5, &onnx_tensor}}};
    Schema onnx_model{{{7, &onnx_graph}}};

    Schema constant{.data_field = 4};
    Schema body{{{2, &constant}, {3, &node}}};
    Schema node{{{7, &body}}};
    Schema graph{{{4, &constant}, {5, &node}}};
  } schemas;
  return format == GraphFormat::kOnnx ? schemas.onnx_model : schemas.graph;
}

namespace {

// Protobuf's wire types. The others are for groups, which neither format has.
enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

void AppendVarint(uint64_t number, std::string& bytes) {
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
  bytes.push_back(static_cast<char>(number));
}

}  // namespace

class WeightSieve::Stream {
 public:
  explicit Stream(const NextBytes& next) : next_(next) {}

  int64_t position() const { return position_; }

  absl::StatusOr<std::string_view> Next(int64_t most) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view part, next_(most));
    position_ += std::ssize(part);
    return part;
  }

  absl::Status Append(int64_t count, std::string& bytes) {
    for (const int64_t end = position_ + count; position_ < end;) {
      ABSL_ASSIGN_OR_RETURN(const std::string_view part, Next(end - position_));
      bytes += part;
    }
    return absl::OkStatus();
  }

  // Empty if there is none before `end`.
  absl::StatusOr<std::optional<uint64_t>> Varint(int64_t end) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && position_ < end; shift += 7) {
      ABSL_ASSIGN_OR_RETURN(const std::string_view byte, Next(1));
      number |= static_cast<uint64_t>(byte[0] & 0x7F) << shift;
      if ((byte[0] & 0x80) == 0) return number;
    }
    return std::nullopt;
  }

  // Set once the bytes turn out to be no message.
  bool is_malformed = false;

 private:
  const NextBytes& next_;
  int64_t position_ = 0;
};

WeightSieve::WeightSieve(Outlets outlets) : outlets_(std::move(outlets)) {
  std::random_device random;
  token_prefix_ = absl::StrCat(random(), ".", random(), ".", random(), ".", random(), ".");
}

absl::Status WeightSieve::SiftMessage(const Schema& schema, int64_t end, int depth, Stream& stream,
                                      std::string& rest) {
  // Protobuf's parser refuses anything deeper.
  constexpr int kMaxDepth = 100;
  while (stream.position() < end && !stream.is_malformed) {
    const int64_t start = stream.position();
    ABSL_ASSIGN_OR_RETURN(const std::optional<uint64_t> tag, stream.Varint(end));
    const uint64_t type = tag.value_or(7) & 7, field = tag.value_or(0) >> 3;
    std::optional<uint64_t> number;
    if (type == kVarint || type == kDelimited) {
      ABSL_ASSIGN_OR_RETURN(number, stream.Varint(end));
    } else if (type == kFixed64 || type == kFixed32) {
      number = type == kFixed64 ? 8 : 4;
    }
    stream.is_malformed = !number || field == 0 ||
                          (type != kVarint && std::cmp_greater(*number, end - stream.position()));
    if (stream.is_malformed) break;
    const int64_t bytes = type == kVarint ? 0 : static_cast<int64_t>(*number);
    const auto inner = schema.messages.find(field);
    const bool is_sifted = type == kDelimited && bytes >= kMinBytes && depth < kMaxDepth &&
                           (field == schema.data_field || inner != schema.messages.end());
    ABSL_RETURN_IF_ERROR(outlets_.rest(stream.position() - start + (is_sifted ? 0 : bytes)));
    AppendVarint(*tag, rest);
    if (!is_sifted) {
      if (type == kVarint || type == kDelimited) AppendVarint(*number, rest);
      ABSL_RETURN_IF_ERROR(stream.Append(bytes, rest));
      continue;
    }
    std::string content;
    if (field == schema.data_field) {
      content = absl::StrCat(token_prefix_, weights_.size());
      ABSL_ASSIGN_OR_RETURN(weights_.emplace_back(), outlets_.weights(bytes, [&](int64_t most) {
        return stream.Next(most);
      }));
    } else {
      ABSL_RETURN_IF_ERROR(
          SiftMessage(*inner->second, stream.position() + bytes, depth + 1, stream, content));
    }
    AppendVarint(content.size(), rest);
    rest += content;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> WeightSieve::Sift(GraphFormat format, int64_t file_bytes,
                                              const NextBytes& next) {
  Stream stream(next);
  std::string rest;
  // These two are no protobuf messages, and stay whole.
  if (format == GraphFormat::kText || format == GraphFormat::kMegEngine) {
    ABSL_RETURN_IF_ERROR(outlets_.rest(file_bytes));
    ABSL_RETURN_IF_ERROR(stream.Append(file_bytes, rest));
    return rest;
  }
  ABSL_RETURN_IF_ERROR(SiftMessage(Schema::Of(format), file_bytes, 0, stream, rest));
  if (!stream.is_malformed) return rest;
  // The stream may have a better reason, such as an upload that stops short of its size.
  while (stream.position() < file_bytes)
    ABSL_RETURN_IF_ERROR(stream.Next(file_bytes - stream.position()).status());
  return InvalidArgument("the file is truncated, or no ",
                         format == GraphFormat::kOnnx ? "ONNX model" : "Quern graph");
}

Tensor::Bytes WeightSieve::Restore(std::string field) const {
  std::string_view token = field;
  size_t number = 0;
  const bool is_token = absl::ConsumePrefix(&token, token_prefix_) &&
                        absl::SimpleAtoi(token, &number) && number < weights_.size();
  return is_token ? weights_[number] : Tensor::Bytes::OnHeap(std::move(field));
}

}  // namespace quern
