#include "server/api/http/http_body.h"

#include "absl/status/status_macros.h"
#include "graph/ir/errors.h"
#include "server/api/http/listener.h"

namespace quern::api {
namespace {

constexpr char kJsonLengthHeader[] = "Inference-Header-Content-Length";

// Returns the type of its content.
const char* SetHead(const HttpReply& reply, httplib::Response& response) {
  response.status = reply.status;
  if (reply.status == httplib::Unauthorized_401) response.set_header("WWW-Authenticate", "Bearer");
  if (reply.binary.empty()) return "application/json";
  response.set_header(kJsonLengthHeader, absl::StrCat(reply.body.size()));
  return "application/octet-stream";
}

// All in one call, since the library makes no further one once its server has stopped.
void SendEvents(HttpReply reply, httplib::Response& response) {
  response.status = reply.status;
  // Or else a proxy would hold them back.
  response.set_header("Cache-Control", "no-cache");
  response.set_header("X-Accel-Buffering", "no");
  response.set_chunked_content_provider(
      "text/event-stream; charset=utf-8",
      [next = std::move(reply.next_event)](size_t, httplib::DataSink& sink) {
        while (const std::optional<std::string> data = next()) {
          const std::string event = absl::StrCat("data: ", *data, "\n\n");
          if (!sink.write(event.data(), event.size())) return false;
        }
        sink.done();
        return true;
      });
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
  if (reply.next_event) return SendEvents(std::move(reply), response);
  const char* type = SetHead(reply, response);
  for (std::string& part : reply.binary) reply.body += std::exchange(part, {});
  response.set_content(std::move(reply.body), type);
  // Its reservations last until it has been sent.
  response.content_provider_resource_releaser_ =
      [kept = std::make_shared<HttpReply>(std::move(reply))](bool) {};
}

void DirectSender::operator()(HttpReply reply, const httplib::Request& request,
                              httplib::Response& response) {
  // A smaller reply is better sent in one piece.
  constexpr size_t kLargeBytes = 256 << 10;
  size_t bytes = 0;
  for (const std::string& part : reply.binary) bytes += part.size();
  const auto may_begin = [this] {
    const absl::MutexLock lock(mutex_);
    yet_to_begin_ += has_stopped_ ? 0 : 1;
    return !has_stopped_;
  };
  if (bytes < kLargeBytes || !request.ranges.empty() || !may_begin())
    return Send(std::move(reply), response);
  std::shared_ptr<void> until_begun(nullptr, [this](void*) {
    const absl::MutexLock lock(mutex_);
    --yet_to_begin_;
  });
  const char* type = SetHead(reply, response);
  const auto kept = std::make_shared<const HttpReply>(std::move(reply));
  response.set_content_provider(kept->body.size() + bytes, type,
                                [kept, until_begun = std::move(until_begun)](
                                    size_t, size_t, httplib::DataSink& sink) mutable {
                                  until_begun.reset();
                                  const auto write = [&](const std::string& part) {
                                    return sink.write(part.data(), part.size());
                                  };
                                  return write(kept->body) &&
                                         std::ranges::all_of(kept->binary, write);
                                });
}

void DirectSender::Stop() {
  const absl::MutexLock lock(mutex_);
  has_stopped_ = true;
  const auto have_begun = [this]()
                              ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return yet_to_begin_ == 0; };
  mutex_.AwaitWithTimeout(absl::Condition(&have_begun), absl::Milliseconds(200));
}

}  // namespace quern::api
