#include "server/api/upload.h"

#include <climits>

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

}  // namespace

absl::Status Upload(ModelRegistry& models, UploadStream& stream, const Observer& observer) {
  v1::UploadModelRequest first;
  if (!stream.Read(&first) || !first.has_header())
    return InvalidArgument("expected a header first");
  const v1::UploadModelRequest::Header& header = first.header();
  const uint64_t size = header.file_bytes();
  if (size > INT_MAX) return InvalidArgument("expected a file below 2 GiB, got ", size, " bytes");
  ABSL_ASSIGN_OR_RETURN(
      const Reservation reservation,
      models.engine().cpu().memory().Reserve(static_cast<int64_t>(size), "the upload"));
  ABSL_ASSIGN_OR_RETURN(const std::string content,
                        Receive(stream, size, /*is_last=*/!header.answers_data_requests()));
  ModelRegistry::Upload upload{
      .name = header.model_name(),
      .file_name = header.file_name(),
      .content = content,
      .settings{.options = {header.options().begin(), header.options().end()}}};
  if (header.answers_data_requests()) upload.external = std::bind_front(Fetch, std::ref(stream));
  return models.Load(std::move(upload), observer);
}

}  // namespace quern::api
