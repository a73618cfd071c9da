#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "server/api/grpc/lingering_endpoint.h"

namespace quern::api {

// gRPC's own event engine, except that the connections which it accepts linger, and are counted.
// The thread that starts the server must also be the one that stops it.
class LingeringEngine final : public EventEngine {
 public:
  using Config = grpc_event_engine::experimental::EndpointConfig;
  using Allocator = grpc_event_engine::experimental::MemoryAllocator;
  using AllocatorFactory = grpc_event_engine::experimental::MemoryAllocatorFactory;

  // Closes the listening sockets, and leaves every connection alone. gRPC's own way also ends the
  // connections that are still in their handshake, though a call may already be on its way.
  void StopListening();
  // Connections that linger, or are still in their handshake, count too.
  bool has_connections() const { return *connections_ > 0; }

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, absl::AnyInvocable<void(absl::Status)> on_shutdown,
      const Config& config, std::unique_ptr<AllocatorFactory> allocators) override;

  ConnectionHandle Connect(OnConnectCallback on_connect, const ResolvedAddress& address,
                           const Config& config, Allocator allocator, Duration timeout) override {
    return engine_->Connect(std::move(on_connect), address, config, std::move(allocator), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return engine_->CancelConnect(handle); }
  bool IsWorkerThread() override { return engine_->IsWorkerThread(); }
  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return engine_->GetDNSResolver(options);
  }
  void Run(Closure* closure) override { engine_->Run(closure); }
  void Run(absl::AnyInvocable<void()> closure) override { engine_->Run(std::move(closure)); }
  TaskHandle RunAfter(Duration delay, Closure* closure) override {
    return engine_->RunAfter(delay, closure);
  }
  TaskHandle RunAfter(Duration delay, absl::AnyInvocable<void()> closure) override {
    return engine_->RunAfter(delay, std::move(closure));
  }
  bool Cancel(TaskHandle handle) override { return engine_->Cancel(handle); }

 private:
  class StoppableListener;

  const std::shared_ptr<EventEngine> engine_ =
      grpc_event_engine::experimental::GetDefaultEventEngine();
  struct Port {
    std::weak_ptr<std::unique_ptr<Listener>> listener;
    std::shared_ptr<absl::Notification> closed;
  };
  std::vector<Port> ports_;
  // A connection may outlive this object.
  const std::shared_ptr<std::atomic<int>> connections_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace quern::api
