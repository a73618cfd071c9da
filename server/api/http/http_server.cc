#include "server/api/http/http_server.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "httplib.h"
#include "server/api/http/routes.h"
#include "server/engine/system/text.h"

namespace quern::api {
namespace {

using httplib::Request;
using httplib::Response;
using Outcome = httplib::Server::HandlerResponse;

constexpr int kMaxConnections = 2048;
constexpr int kIdleSeconds = 75;
constexpr size_t kMaxPathBytes = 1024;

// The library's own pool can leave a connection waiting until another closes.
class ThreadForEachConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    connections_.remove_if([](const Connection& connection) { return connection.ended.load(); });
    if (connections_.size() >= kMaxConnections) return false;
    Connection& connection = connections_.emplace_back();
    try {
      connection.thread = std::jthread([&connection, serve = std::move(serve)] {
        serve();
        connection.ended = true;
      });
    } catch (const std::system_error&) {
      connections_.pop_back();
      return false;
    }
    return true;
  }
  void shutdown() override { connections_.clear(); }

 private:
  struct Connection {
    std::atomic<bool> ended = false;
    std::jthread thread;
  };
  std::list<Connection> connections_;
};

void Send(HttpReply reply, Response& response) {
  response.status = reply.status;
  if (reply.status == httplib::Unauthorized_401) response.set_header("WWW-Authenticate", "Bearer");
  if (reply.json_bytes)
    response.set_header("Inference-Header-Content-Length", absl::StrCat(*reply.json_bytes));
  response.set_content(std::move(reply.body),
                       reply.json_bytes ? "application/octet-stream" : "application/json");
}

absl::Status TooLarge(const Core& core, uint64_t bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("the body has at least ", bytes,
                                                   " bytes, and --max-request-size is ",
                                                   FormatBytes(core.max_request_bytes)));
}

// All that can be checked before the body is read.
absl::Status Admit(const Core& core, const Request& request, bool on_unix_socket) {
  // Only browsers send these, and Quern serves no page of its own.
  if (request.has_header("Origin") || request.get_header_value("Sec-Fetch-Site", "none") != "none")
    return absl::PermissionDeniedError("requests from web pages are refused");
  if (!on_unix_socket) {
    ABSL_RETURN_IF_ERROR(core.access.CheckHost(request.get_header_value("Host")));
  }
  if (request.path.size() > kMaxPathBytes ||
      std::ranges::any_of(request.path, absl::ascii_iscntrl) ||
      AsUtf8(request.path) != request.path) {
    return InvalidArgument("expected a path of up to ", kMaxPathBytes,
                           " bytes of UTF-8, with no control character");
  }
  ABSL_ASSIGN_OR_RETURN(const Role role, RoleForRoute(request.method, request.path));
  ABSL_RETURN_IF_ERROR(
      core.access.Check(role, request.get_header_value("Authorization"), on_unix_socket));
  if (request.is_multipart_form_data()) return InvalidArgument("expected JSON, not a form");
  const uint64_t bytes = request.get_header_value_u64("Content-Length");
  return std::cmp_greater(bytes, core.max_request_bytes) ? TooLarge(core, bytes) : absl::OkStatus();
}

// It counts against the memory limit as it arrives.
struct Body {
  absl::Status Read(const Core& core, const httplib::ContentReader& reader) {
    absl::Status status;
    const bool whole = reader([&](const char* data, size_t bytes) {
      status = MakeRoom(core, static_cast<int64_t>(text.size() + bytes));
      if (status.ok()) text.append(data, bytes);
      return status.ok();
    });
    if (!whole)
      status.Update(InvalidArgument("the body is truncated, or not in its Content-Encoding"));
    return status;
  }

  absl::Status MakeRoom(const Core& core, int64_t bytes) {
    if (bytes > core.max_request_bytes) return TooLarge(core, bytes);
    if (bytes <= reserved_bytes) return absl::OkStatus();
    reserved_bytes = std::min(2 * bytes, core.max_request_bytes);
    reservation.reset();
    ABSL_ASSIGN_OR_RETURN(reservation,
                          core.models.engine().cpu().memory().Reserve(reserved_bytes, "the body"));
    text.reserve(reserved_bytes);
    return absl::OkStatus();
  }

  std::string text;
  int64_t reserved_bytes = 0;
  Reservation reservation;
};

absl::StatusOr<std::unique_ptr<httplib::Server>> NewServer(const Endpoint::Tls& tls) {
  if (tls.certificate.empty()) return std::make_unique<httplib::Server>();
  for (const std::filesystem::path& file : {tls.certificate, tls.key, tls.client_ca}) {
    ABSL_RETURN_IF_ERROR(file.empty() ? absl::OkStatus() : ReadFile(file).status());
  }
  // With a password of its own, OpenSSL does not ask the terminal for one.
  auto server = std::make_unique<httplib::SSLServer>(
      tls.certificate.c_str(), tls.key.c_str(),
      tls.client_ca.empty() ? nullptr : tls.client_ca.c_str(), nullptr, "none");
  if (server->is_valid()) return server;
  return InvalidArgument(
      "cannot use TLS: expected a PEM certificate in ", tls.certificate.string(),
      ", and its unencrypted key in ", tls.key.string(),
      tls.client_ca.empty() ? "" : ", and PEM certificates in " + tls.client_ca.string());
}

}  // namespace

HttpServer::HttpServer(Core& core) : core_(core) {}

httplib::Server& HttpServer::Add(std::unique_ptr<httplib::Server> added, bool on_unix_socket) {
  httplib::Server& server = *servers_.emplace_back(std::move(added));
  server.new_task_queue = [] { return new ThreadForEachConnection; };
  // The default is SO_REUSEPORT, with which a second daemon would share the port.
  server.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  server.set_tcp_nodelay(!on_unix_socket);
  server.set_keep_alive_timeout(kIdleSeconds);
  server.set_keep_alive_max_count(INT32_MAX);
  // A little more, so that Body's refusal, which has the figures, comes first.
  server.set_payload_max_length(core_.max_request_bytes + (1 << 20));
  const auto caller_of = [this](const Request& request) {
    return Caller{[this, &request] {
      return absl::ToUnixMicros(absl::Now()) > deadline_micros_ || request.is_connection_closed();
    }};
  };
  server.set_pre_routing_handler(
      [this, caller_of, on_unix_socket](const Request& request, Response& response) {
        if (const absl::Status admitted = Admit(core_, request, on_unix_socket); !admitted.ok()) {
          Send(HttpReply::Error(admitted), response);
          return Outcome::Handled;
        }
        // With the body unread, or it would take memory that the model needs to load.
        AwaitModelOfRoute(core_, request.method, request.path, caller_of(request));
        return Outcome::Unhandled;
      });
  const auto serve = [this, caller_of](const Request& request, std::string_view body) {
    return ServeRoute(
        core_, {request.method, request.path, body, request.get_param_value("shapes"),
                request.get_header_value("Inference-Header-Content-Length"), caller_of(request)});
  };
  server.Get(".*", [serve](const Request& request, Response& response) {
    Send(serve(request, ""), response);
  });
  server.Post(".*", [this, serve](const Request& request, Response& response,
                                  const httplib::ContentReader& reader) {
    Body body;
    const absl::Status read = body.Read(core_, reader);
    Send(read.ok() ? serve(request, body.text) : HttpReply::Error(read), response);
  });
  return server;
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Endpoint& endpoint,
                                                              Core& core) {
  std::unique_ptr<HttpServer> self(new HttpServer(core));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<httplib::Server> created, NewServer(endpoint.tls));
  httplib::Server& tcp = self->Add(std::move(created), /*on_unix_socket=*/false);
  const std::string host(absl::StripSuffix(absl::StripPrefix(endpoint.host, "["), "]"));
  self->port_ = endpoint.port == 0                      ? tcp.bind_to_any_port(host)
                : tcp.bind_to_port(host, endpoint.port) ? endpoint.port
                                                        : -1;
  if (self->port_ < 0) return endpoint.CannotListen("HTTP");
  if (!endpoint.socket.empty()) {
    ABSL_RETURN_IF_ERROR(endpoint.ClearSocket());
    httplib::Server& local =
        self->Add(std::make_unique<httplib::Server>(), /*on_unix_socket=*/true);
    // It wants a port, and ignores it.
    if (!local.set_address_family(AF_UNIX).bind_to_port(endpoint.socket, 1))
      return endpoint.CannotListen("HTTP");
    self->socket_ = endpoint.socket;
  }
  for (const std::unique_ptr<httplib::Server>& server : self->servers_) {
    self->listeners_.emplace_back([&server] { server->listen_after_bind(); });
    server->wait_until_ready();
  }
  return self;
}

void HttpServer::Stop(absl::Time deadline) {
  if (deadline_micros_ != INT64_MAX) return;
  deadline_micros_ = absl::ToUnixMicros(deadline);
  for (const std::unique_ptr<httplib::Server>& server : servers_) server->stop();
  if (!socket_.empty()) unlink(socket_.c_str());
}

HttpServer::~HttpServer() { Stop(absl::Now()); }

}  // namespace quern::api
