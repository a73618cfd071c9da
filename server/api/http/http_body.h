// The bodies of requests and replies, which count against the memory limit while they exist.
#pragma once

#include "absl/synchronization/mutex.h"
#include "httplib.h"
#include "server/api/buffer.h"
#include "server/api/http/http_reply.h"

namespace quern::api {

absl::Status BodyTooLarge(uint64_t bytes, int64_t most_bytes);

class RequestBody {
 public:
  RequestBody(MemoryBudget& memory, int64_t most_bytes)
      : memory_(memory), most_bytes_(most_bytes) {}

  // One that does not fit in memory is read and dropped, since most clients look at no reply until
  // they have sent it all.
  absl::Status Read(const httplib::Request& request, const httplib::ContentReader& reader);
  std::string_view text() const { return {room_.data(), static_cast<size_t>(bytes_)}; }

 private:
  absl::Status MakeRoom(int64_t bytes);

  MemoryBudget& memory_;
  const int64_t most_bytes_;
  // It starts this far into the buffer, which aligns the binary data after its JSON.
  int64_t lead_ = 0;
  Buffer buffer_;
  std::span<char> room_;
  int64_t bytes_ = 0;
};

void Send(HttpReply reply, httplib::Response& response);

// Sends large binary replies from where they lie. Once its server has stopped, the library drops
// such a reply unless it has begun, so Stop must come first. Thread-safe.
class DirectSender {
 public:
  // Falls back on Send.
  void operator()(HttpReply reply, const httplib::Request& request, httplib::Response& response);
  // Later replies are copied. It waits a moment for the earlier ones to begin.
  void Stop();

 private:
  absl::Mutex mutex_;
  bool has_stopped_ ABSL_GUARDED_BY(mutex_) = false;
  int yet_to_begin_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quern::api
