#include "server/api/http/http_server.h"

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "httplib.h"
#include "server/api/http/http_body.h"
#include "server/api/http/routes.h"
#include "server/engine/system/text.h"

namespace quern::api {
namespace {

using httplib::Request;
using httplib::Response;
using Outcome = httplib::Server::HandlerResponse;

constexpr size_t kMaxPathBytes = 1024, kMaxHeaderBytes = 8192;

// All that can be checked before the body is read.
absl::Status Admit(const Core& core, const Request& request, bool on_unix_socket) {
  // Only browsers send these, and Quern serves no page of its own.
  if (request.has_header("Origin") || request.get_header_value("Sec-Fetch-Site", "none") != "none")
    return absl::PermissionDeniedError("requests from web pages are refused");
  for (const auto& [name, value] : request.headers) {
    if (const size_t bytes = name.size() + value.size(); bytes > kMaxHeaderBytes) {
      return InvalidArgument("the header '", name.substr(0, 40), "' is too long: expected up to ",
                             kMaxHeaderBytes, " bytes, got ", bytes);
    }
  }
  const std::string host = request.get_header_value("Host");
  if (!on_unix_socket) {
    ABSL_RETURN_IF_ERROR(core.access.CheckHost(host));
  }
  if (request.path.size() > kMaxPathBytes ||
      std::ranges::any_of(request.path, absl::ascii_iscntrl) ||
      AsUtf8(request.path) != request.path) {
    return InvalidArgument("expected a path of up to ", kMaxPathBytes,
                           " bytes of UTF-8, with no control character");
  }
  ABSL_ASSIGN_OR_RETURN(const Role role, RoleForRoute(request.method, request.path));
  const auto is_sent = [&](const char* name) { return request.has_header(name); };
  const Arrival arrival{on_unix_socket, std::ranges::any_of(Arrival::kProxyHeaders, is_sent), host};
  ABSL_RETURN_IF_ERROR(core.access.Check(role, request.get_header_value("Authorization"), arrival));
  if (request.is_multipart_form_data()) return InvalidArgument("expected JSON, not a form");
  const uint64_t bytes = request.get_header_value_u64("Content-Length");
  // The library would read it whole, and anyone may ask for the daemon's health.
  if (request.method == "GET" &&
      (bytes > kMaxHeaderBytes || request.has_header("Transfer-Encoding") ||
       (bytes > 0 && request.has_header("Content-Encoding"))))
    return InvalidArgument("expected no body with GET");
  return std::cmp_greater(bytes, core.max_request_bytes)
             ? BodyTooLarge(bytes, core.max_request_bytes)
             : absl::OkStatus();
}

// The library sends a response only after the handler has returned, and then releases it.
void MarkWhenSent(std::shared_ptr<Trace> trace, Response& response) {
  auto& release = response.content_provider_resource_releaser_;
  release = [trace = std::move(trace), earlier = std::move(release)](bool was_sent) {
    Trace::Mark(trace.get(), Trace::Moment::kSendEnd);
    if (earlier) earlier(was_sent);
  };
}

// Why the library refused a request that no handler has seen. It gives only a status.
absl::Status LibraryRefusal(const Request& request, int status) {
  if (status >= httplib::InternalServerError_500)
    return absl::InternalError("the request could not be served, perhaps for lack of memory");
  if (status == httplib::UriTooLong_414)
    return InvalidArgument("expected a path and query of up to ", CPPHTTPLIB_REQUEST_URI_MAX_LENGTH,
                           " bytes, got ", request.target.size());
  if (status == httplib::RangeNotSatisfiable_416)
    return InvalidArgument("the Range header cannot be satisfied");
  if (request.path.empty()) {
    return InvalidArgument(
        "expected a request line such as 'GET /v2 HTTP/1.1', with no space in its path; gRPC has a "
        "port of its own");
  }
  if (request.has_header("Content-Length") && request.has_header("Transfer-Encoding"))
    return InvalidArgument("expected Content-Length or Transfer-Encoding, got both");
  return InvalidArgument("a header is malformed or too long; expected up to ",
                         CPPHTTPLIB_HEADER_MAX_COUNT, " headers of up to ", kMaxHeaderBytes,
                         " bytes each");
}

}  // namespace

HttpServer::HttpServer(Core& core) : core_(core), sender_(std::make_unique<DirectSender>()) {}
HttpServer::~HttpServer() = default;

void HttpServer::AddHandlers(httplib::Server& server, bool on_unix_socket) {
  // A little more, so that RequestBody's refusal, which has the figures, comes first.
  server.set_payload_max_length(core_.max_request_bytes + (1 << 20));
  const auto caller_of = [this](const Request& request) {
    return Caller{[this, &request] {
      return absl::ToUnixMicros(absl::Now()) > deadline_micros_ || request.is_connection_closed();
    }};
  };
  server.set_pre_routing_handler(
      [this, caller_of, on_unix_socket](const Request& request, Response& response) {
        if (const absl::Status admitted = Admit(core_, request, on_unix_socket); !admitted.ok()) {
          Send(Refuse(core_, request.method, request.path, admitted), response);
          return Outcome::Handled;
        }
        // With the body unread, or it would take memory that the model needs to load.
        AwaitModelOfRoute(core_, request.method, request.path, caller_of(request));
        return Outcome::Unhandled;
      });
  const auto serve = [this, caller_of](const Request& request, std::string_view body,
                                       MemoryBudget& memory, std::shared_ptr<Trace> trace) {
    Caller caller = caller_of(request);
    caller.trace = std::move(trace);
    return ServeRoute(core_, {request.method, request.path, body, request.get_param_value("shapes"),
                              request.get_header_value("Inference-Header-Content-Length"),
                              std::move(caller), memory});
  };
  server.Get(".*", [this, serve](const Request& request, Response& response) {
    MemoryBudget memory = core_.NewRequestMemory();
    Send(serve(request, "", memory, nullptr), response);
  });
  server.Post(".*", [this, serve](const Request& request, Response& response,
                                  const httplib::ContentReader& reader) {
    const std::shared_ptr<Trace> trace = core_.tracer.Open(
        Trace::Transport::kHttp, [&](const char* name) { return request.get_header_value(name); });
    MemoryBudget memory = core_.NewRequestMemory();
    RequestBody body(memory, core_.max_request_bytes);
    const absl::Status read = body.Read(request, reader);
    Trace::Mark(trace.get(), Trace::Moment::kReceiveEnd);
    HttpReply reply = read.ok() ? serve(request, body.text(), memory, trace)
                                : Refuse(core_, request.method, request.path, read);
    Trace::Mark(trace.get(), Trace::Moment::kSendStart);
    (*sender_)(std::move(reply), request, response);
    if (trace) MarkWhenSent(trace, response);
  });
  server.set_error_handler(httplib::Server::HandlerWithResponse([this](const Request& request,
                                                                       Response& response) {
    // Every reply of Quern's own has a type, even if it is empty.
    const int status = response.status;
    if (response.has_header("Content-Type") && status != httplib::RangeNotSatisfiable_416)
      return Outcome::Unhandled;
    Send(Refuse(core_, request.method, request.path, LibraryRefusal(request, status)), response);
    response.status = status;
    return Outcome::Handled;
  }));
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Endpoint& endpoint,
                                                              Core& core) {
  std::unique_ptr<HttpServer> self(new HttpServer(core));
  ABSL_ASSIGN_OR_RETURN(self->listener_,
                        Listener::Start(endpoint, "HTTP", [&](httplib::Server& server, bool local) {
                          self->AddHandlers(server, local);
                        }));
  return self;
}

void HttpServer::Stop(absl::Time deadline) {
  // Long enough for a request that is cancelled at the deadline to tell its client so.
  constexpr absl::Duration kTimeToReply = absl::Seconds(1);
  deadline_micros_ = absl::ToUnixMicros(deadline);
  sender_->Stop();
  listener_->Stop(deadline + kTimeToReply);
}

}  // namespace quern::api
