#include "server/api/grpc/lingering_engine.h"

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "grpc/grpc.h"

namespace quern::api {

class LingeringEngine::StoppableListener final : public Listener {
 public:
  StoppableListener(std::shared_ptr<std::unique_ptr<Listener>> listener, std::shared_ptr<void> life)
      : life_(std::move(life)), listener_(std::move(listener)) {}

  absl::StatusOr<int> Bind(const ResolvedAddress& address) override {
    return (*listener_)->Bind(address);
  }
  absl::Status Start() override { return (*listener_)->Start(); }

 private:
  const std::shared_ptr<void> life_;
  const std::shared_ptr<std::unique_ptr<Listener>> listener_;
};

void LingeringEngine::StopListening() {
  for (const Port& port : ports_) {
    if (const auto listener = port.listener.lock()) listener->reset();
    // Another thread closes the socket. Until then a client could connect, only to be reset.
    port.closed->WaitForNotificationWithTimeout(absl::Seconds(1));
  }
}

absl::StatusOr<std::unique_ptr<EventEngine::Listener>> LingeringEngine::CreateListener(
    Listener::AcceptCallback on_accept, absl::AnyInvocable<void(absl::Status)> on_shutdown,
    const Config& config, std::unique_ptr<AllocatorFactory> allocators) {
  auto accept = [engine = engine_, connections = connections_, on_accept = std::move(on_accept)](
                    std::unique_ptr<Endpoint> socket, Allocator allocator) mutable {
    ++*connections;
    // A connection may linger beyond the server, and needs the library until it closes.
    grpc_init();
    const auto on_close = [connections] {
      grpc_shutdown();
      --*connections;
    };
    on_accept(MakeLingering(std::move(socket), engine, on_close), std::move(allocator));
  };
  // gRPC must hear of the shutdown only when both the listener and its wrapper are gone.
  absl::Cleanup tell = [on_shutdown = std::move(on_shutdown)]() mutable {
    on_shutdown(absl::OkStatus());
  };
  const auto life = std::make_shared<decltype(tell)>(std::move(tell));
  const auto listener = std::make_shared<std::unique_ptr<Listener>>();
  const auto closed = std::make_shared<absl::Notification>();
  ABSL_ASSIGN_OR_RETURN(
      *listener, engine_->CreateListener(
                     std::move(accept), [life, closed](const absl::Status&) { closed->Notify(); },
                     config, std::move(allocators)));
  ports_.push_back({listener, closed});
  return std::make_unique<StoppableListener>(listener, life);
}

}  // namespace quern::api
