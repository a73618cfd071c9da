#include "server/api/grpc/upload.h"

#include "absl/strings/strip.h"
#include "google/protobuf/util/json_util.h"

namespace quern::api {
namespace {

// With `is_last`, the client must then close its side.
absl::StatusOr<std::string> Receive(UploadStream& stream, uint64_t size, bool is_last) {
  std::string content;
  content.reserve(size);
  for (v1::UploadModelRequest part; (is_last || content.size() < size) && stream.Read(&part);) {
    if (part.has_header()) return InvalidArgument("expected a chunk, got a second header");
    if (part.chunk().size() > size - content.size())
      return InvalidArgument("expected ", size, " bytes, got more");
    content += part.chunk();
  }
  if (content.size() != size)
    return InvalidArgument("expected ", size, " bytes, got ", content.size());
  return content;
}

absl::StatusOr<std::string> Fetch(UploadStream& stream, const ExternalRange& range) {
  v1::UploadModelResponse response;
  response.mutable_data_request()->set_location(range.location);
  response.mutable_data_request()->set_offset(range.offset);
  response.mutable_data_request()->set_length(range.length);
  stream.Write(response);
  return Receive(stream, range.length, /*is_last=*/false);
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

absl::Status Upload(ModelRegistry& models, UploadStream& stream, const Observer& observer) {
  v1::UploadModelRequest first;
  if (!stream.Read(&first) || !first.has_header())
    return InvalidArgument("expected a header first");
  const v1::UploadModelRequest::Header& header = first.header();
  constexpr std::string_view kFolder = "1/";
  bool has_graph = false;
  // The graph is on its way, and anything else has to be asked for.
  const auto read = [&](const ExternalRange& range) -> absl::StatusOr<std::string> {
    if (!std::exchange(has_graph, true))
      return Receive(stream, range.length, /*is_last=*/!header.answers_data_requests());
    const std::string location(absl::StripPrefix(range.location, kFolder));
    if (header.answers_data_requests())
      return Fetch(stream, {location, range.offset, range.length});
    return InvalidArgument("its data is in '", location, "', which did not come with the model");
  };
  ModelSource source{.read = read};
  source.file_bytes[absl::StrCat(kFolder,
                                 std::filesystem::path(header.file_name()).filename().native())] =
      static_cast<int64_t>(std::min<uint64_t>(header.file_bytes(), INT64_MAX));
  ABSL_ASSIGN_OR_RETURN(source.config_json, ConfigFor(header));
  return models.Upload(header.model_name(), std::move(source), observer);
}

}  // namespace quern::api
