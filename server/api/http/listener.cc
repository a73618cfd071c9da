#include "server/api/http/listener.h"

#include <list>
#include <thread>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "graph/ir/errors.h"
#include "httplib.h"
#include "server/api/http/sockets.h"
#include "server/engine/system/files.h"

namespace quern::api {
namespace {

constexpr int kMaxConnections = 2048;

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

httplib::Server& Listener::Add(std::unique_ptr<httplib::Server> added, bool on_unix_socket,
                               Setup setup) {
  httplib::Server& server = *servers_.emplace_back(std::move(added));
  server.new_task_queue = [] { return new ThreadForEachConnection; };
  // The default is SO_REUSEPORT, with which a second daemon would share the port.
  server.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  server.set_tcp_nodelay(!on_unix_socket);
  const time_t seconds = absl::ToInt64Seconds(kPatience);
  server.set_keep_alive_timeout(seconds).set_read_timeout(seconds).set_write_timeout(seconds);
  server.set_keep_alive_max_count(INT32_MAX);
  // The library would keep a busy connection open until it is cut off, in the middle of a request.
  server.set_post_routing_handler([this](const httplib::Request&, httplib::Response& response) {
    if (is_stopping_ && response.headers.erase("Keep-Alive") > 0)
      response.set_header("Connection", "close");
  });
  setup(server, on_unix_socket);
  return server;
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const Endpoint& endpoint,
                                                          std::string_view service, Setup setup) {
  std::unique_ptr<Listener> self(new Listener);
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<httplib::Server> created, NewServer(endpoint.tls));
  httplib::Server& tcp = self->Add(std::move(created), /*on_unix_socket=*/false, setup);
  const std::string host(absl::StripSuffix(absl::StripPrefix(endpoint.host, "["), "]"));
  self->bound_.port = endpoint.port == 0                      ? tcp.bind_to_any_port(host)
                      : tcp.bind_to_port(host, endpoint.port) ? endpoint.port
                                                              : -1;
  if (self->port() < 0) return endpoint.CannotListen(service);
  if (!endpoint.socket.empty()) {
    ABSL_RETURN_IF_ERROR(endpoint.ClearSocket());
    httplib::Server& local =
        self->Add(std::make_unique<httplib::Server>(), /*on_unix_socket=*/true, setup);
    // It wants a port, and ignores it.
    if (!local.set_address_family(AF_UNIX).bind_to_port(endpoint.socket, 1))
      return endpoint.CannotListen(service);
    self->bound_.socket = endpoint.socket;
  }
  for (const std::unique_ptr<httplib::Server>& server : self->servers_) {
    self->runs_.push_back(
        std::async(std::launch::async, [&server] { return server->listen_after_bind(); }));
    server->wait_until_ready();
  }
  return self;
}

void Listener::Stop(absl::Time deadline) {
  if (is_stopping_.exchange(true)) return;
  deadline_ = deadline;
  for (const std::unique_ptr<httplib::Server>& server : servers_) server->stop();
  if (!bound_.socket.empty()) unlink(bound_.socket.c_str());
}

Listener::~Listener() {
  Stop(absl::Now());
  for (const std::future<bool>& run : runs_) {
    if (run.wait_until(absl::ToChronoTime(deadline_)) == std::future_status::timeout)
      Disconnect(bound_);
  }
}

}  // namespace quern::api
