#include "server/api/http/http_body.h"

#include "absl/status/status_macros.h"
#include "graph/ir/errors.h"
#include "server/api/http/listener.h"

namespace quern::api {
namespace {

constexpr char kJsonLengthHeader[] = "Inference-Header-Content-Length";

// Writes some of the reply from that offset on.
bool WritePart(const HttpReply& reply, size_t offset, size_t most, httplib::DataSink& sink) {
  std::string_view part = reply.body;
  for (auto next = reply.binary.begin(); offset >= part.size(); part = *next++)
    offset -= part.size();
  part = part.substr(offset, most);
  return sink.write(part.data(), part.size());
}

}  // namespace

absl::Status BodyTooLarge(uint64_t bytes, int64_t most_bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("the body has at least ", bytes,
                                                   " bytes, and --max-request-size is ",
                                                   FormatBytes(most_bytes)));
}

absl::Status RequestBody::MakeRoom(int64_t bytes) {
  ABSL_ASSIGN_OR_RETURN(Buffer larger, Buffer::Create(memory_, lead_ + bytes, "the body"));
  const std::string_view earlier = text();
  room_ = larger.bytes().subspan(lead_);
  std::ranges::copy(earlier, room_.data());
  buffer_ = std::move(larger);
  return absl::OkStatus();
}

absl::Status RequestBody::Read(const httplib::Request& request,
                               const httplib::ContentReader& reader) {
  lead_ =
      static_cast<int64_t>(-request.get_header_value_u64(kJsonLengthHeader) % Buffer::kAlignment);
  absl::Status status =
      MakeRoom(static_cast<int64_t>(request.get_header_value_u64("Content-Length")));
  int64_t total = 0;
  const bool whole = reader([&](const char* data, size_t size) {
    total += static_cast<int64_t>(size);
    if (total > most_bytes_) status = BodyTooLarge(total, most_bytes_);
    // A body that is compressed or in chunks does not say how long it is.
    if (status.ok() && total > std::ssize(room_))
      status = MakeRoom(std::min(2 * total, most_bytes_));
    if (status.ok()) {
      std::copy_n(data, size, room_.data() + std::exchange(bytes_, total));
    } else {
      buffer_ = {};
    }
    return total <= most_bytes_;
  });
  if (!whole) {
    status.Update(InvalidArgument(
        "the body is truncated, paused for ", absl::ToInt64Seconds(Listener::kPatience),
        " s, or not in its Content-Encoding, which may be gzip or deflate"));
  }
  return status;
}

void Send(HttpReply reply, httplib::Response& response) {
  // A smaller reply is better sent in one piece.
  constexpr size_t kLargeBytes = 256 << 10;
  response.status = reply.status;
  if (reply.status == httplib::Unauthorized_401) response.set_header("WWW-Authenticate", "Bearer");
  const bool is_json = reply.binary.empty();
  const char* type = is_json ? "application/json" : "application/octet-stream";
  if (!is_json) response.set_header(kJsonLengthHeader, absl::StrCat(reply.body.size()));
  size_t bytes = reply.body.size();
  for (const std::string& part : reply.binary) bytes += part.size();
  const auto kept = std::make_shared<HttpReply>(std::move(reply));
  if (!is_json && bytes >= kLargeBytes) {
    return response.set_content_provider(
        bytes, type, [kept](size_t offset, size_t most, httplib::DataSink& sink) {
          return WritePart(*kept, offset, most, sink);
        });
  }
  for (const std::string& part : kept->binary) kept->body += part;
  response.set_content(std::move(kept->body), type);
  // Its reservations last until it has been sent.
  response.content_provider_resource_releaser_ = [kept](bool) {};
}

}  // namespace quern::api
