#include "server/api/grpc/upload.h"

#include "absl/strings/strip.h"
#include "google/protobuf/util/json_util.h"
#include "proto/service.pb.h"

namespace quern::api {
namespace {

// Hands out a run of bytes that the client sends in chunks of its own choosing.
class Receiver {
 public:
  // With `is_last`, the client must close its side after them.
  Receiver(GrpcCall& call, uint64_t size, bool is_last)
      : call_(call), size_(size), is_last_(is_last) {}

  bool has_more() const { return taken_ < size_; }

  absl::StatusOr<std::string> Take(uint64_t count) {
    std::string content;
    content.reserve(count);
    taken_ += count;
    for (;;) {
      const std::string_view part = unread_.substr(0, count - content.size());
      content += part;
      unread_.remove_prefix(part.size());
      if (content.size() == count && (has_more() || !is_last_)) break;
      ABSL_ASSIGN_OR_RETURN(const bool received, call_.ReadNext(message_));
      if (!received) break;
      if (message_.has_header()) return InvalidArgument("expected a chunk, got a second header");
      unread_ = message_.chunk();
      received_ += unread_.size();
      if (received_ > size_) return InvalidArgument("expected ", size_, " bytes, got more");
    }
    if (content.size() != count)
      return InvalidArgument("expected ", size_, " bytes, got ", received_);
    return content;
  }

 private:
  GrpcCall& call_;
  const uint64_t size_;
  const bool is_last_;
  uint64_t received_ = 0, taken_ = 0;
  v1::UploadModelRequest message_;
  std::string_view unread_;
};

absl::StatusOr<std::string> Fetch(GrpcCall& call, const ExternalRange& range) {
  v1::UploadModelResponse response;
  response.mutable_data_request()->set_location(range.location);
  response.mutable_data_request()->set_offset(range.offset);
  response.mutable_data_request()->set_length(range.length);
  ABSL_RETURN_IF_ERROR(call.Write(response));
  return Receiver(call, range.length, /*is_last=*/false).Take(range.length);
}

absl::StatusOr<std::string> ConfigFor(const v1::UploadModelRequest::Header& header) {
  inference::ModelConfig config;
  for (const auto& [name, value] : header.options())
    (*config.mutable_parameters())[absl::StrCat(kOptionPrefix, name)].set_string_value(value);
  std::string json;
  ABSL_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(config, &json));
  return json;
}

}  // namespace

absl::Status Upload(GrpcCall& call, const Observer& observer) {
  v1::UploadModelRequest first;
  ABSL_ASSIGN_OR_RETURN(const bool received, call.ReadNext(first));
  if (!received || !first.has_header()) return InvalidArgument("expected a header first");
  const v1::UploadModelRequest::Header& header = first.header();
  constexpr std::string_view kFolder = "1/";
  Receiver graph(call, header.file_bytes(), /*is_last=*/!header.answers_data_requests());
  // The graph is on its way, and anything else has to be asked for.
  const auto read = [&](const ExternalRange& range) -> absl::StatusOr<std::string> {
    if (graph.has_more()) return graph.Take(range.length);
    const std::string location(absl::StripPrefix(range.location, kFolder));
    if (header.answers_data_requests()) return Fetch(call, {location, range.offset, range.length});
    return InvalidArgument("its data is in '", location, "', which did not come with the model");
  };
  ModelSource source{.read = read};
  source.file_bytes[absl::StrCat(kFolder,
                                 std::filesystem::path(header.file_name()).filename().native())] =
      static_cast<int64_t>(std::min<uint64_t>(header.file_bytes(), INT64_MAX));
  ABSL_ASSIGN_OR_RETURN(source.config_json, ConfigFor(header));
  return call.core().models.Upload(header.model_name(), std::move(source), observer);
}

}  // namespace quern::api
