// The least that a gRPC server can do with an inference request. Prints its loopback port.
#include <iostream>

#include "grpcpp/grpcpp.h"
#include "proto/inference.grpc.pb.h"

namespace {

class Echo final : public inference::GRPCInferenceService::Service {
  grpc::Status ModelInfer(grpc::ServerContext*, const inference::ModelInferRequest* request,
                          inference::ModelInferResponse* response) override {
    // Nothing reads the request again, and this spares a copy.
    response->mutable_raw_output_contents()->Swap(
        const_cast<inference::ModelInferRequest*>(request)->mutable_raw_input_contents());
    return grpc::Status::OK;
  }
};

}  // namespace

int main() {
  Echo echo;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterService(&echo);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return 1;
  std::cout << port << '\n' << std::flush;
  server->Wait();
}
