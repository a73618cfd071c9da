// libFuzzer's entry points. QUERN_FUZZ_TARGET names the target.
#include <algorithm>
#include <cstdlib>

#include "absl/log/check.h"
#include "onnx/onnx_pb.h"
#include "proto/inference.pb.h"
#include "proto/service.pb.h"
#include "server/engine/system/log.h"
#include "test/fuzz/message_mutator.h"
#include "test/fuzz/targets.h"

namespace quern::fuzz {
namespace {

struct Target {
  std::string_view name;
  void (*run)(std::string_view bytes);
  // Set if the bytes are a message of this type.
  const google::protobuf::Message* prototype = nullptr;
};

const Target& ChosenTarget() {
  static const Target chosen = [] {
    const Target targets[] = {
        {"onnx", OnnxModel, &onnx::ModelProto::default_instance()},
        {"mge", MgeModel},
        {"graph", NativeGraph, &v1::Graph::default_instance()},
        {"grpc", GrpcRequest, &inference::ModelInferRequest::default_instance()},
        {"rest", RestRequest},
        {"operators", OperatorProfile, &v1::ProfileOperatorRequest::default_instance()},
        {"texts", DaemonText},
        {"stored", StoredFile},
        {"client", ClientFile}};
    const char* name = std::getenv("QUERN_FUZZ_TARGET");
    const Target* found = std::ranges::find(targets, name != nullptr ? name : "", &Target::name);
    CHECK(found != std::end(targets)) << "QUERN_FUZZ_TARGET names no target";
    StartLog(LogSettings::Silent()).IgnoreError();
    return *found;
  }();
  return chosen;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ChosenTarget().run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  static MessageMutator mutator;
  const google::protobuf::Message* prototype = ChosenTarget().prototype;
  // Now and then the wire format is damaged too.
  if (prototype == nullptr || seed % 32 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::unique_ptr<google::protobuf::Message> message(prototype->New());
  if (!message->ParseFromArray(data, static_cast<int>(size))) message->Clear();
  mutator.Mutate(*message, seed);
  const bool fits = message->ByteSizeLong() <= max_size &&
                    message->SerializeToArray(data, static_cast<int>(max_size));
  return fits ? message->ByteSizeLong() : size;
}

}  // namespace quern::fuzz
