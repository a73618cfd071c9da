#pragma once

#include <array>
#include <map>
#include <vector>

#include "graph/onnx/nodes.h"

namespace quern::onnx_import {

// The operators that are made of others: the model's own functions, and some of ONNX's.
class Functions {
 public:
  // Those of ONNX's whose definitions are exact and use only what Quern has.
  static constexpr std::array<std::string_view, 9> kStandard = {"Attention",
                                                                "BlackmanWindow",
                                                                "CausalConvWithState",
                                                                "CenterCropPad",
                                                                "HammingWindow",
                                                                "HannWindow",
                                                                "NegativeLogLikelihoodLoss",
                                                                "RotaryEmbedding",
                                                                "SoftmaxCrossEntropyLoss"};

  explicit Functions(const onnx::ModelProto& model);

  // Null if the model defines none.
  const onnx::FunctionProto* FindLocal(const onnx::NodeProto& call) const;
  bool Has(const onnx::NodeProto& call) const;

  // A copy of the body with the call's attributes in their places.
  absl::StatusOr<onnx::FunctionProto> Instantiate(const onnx::NodeProto& call, int64_t opset,
                                                  const std::vector<onnx::TypeProto>& input_types);

 private:
  // Of all the copies together, so that a tiny file cannot take much memory.
  static constexpr int64_t kMaxExpandedBytes = 128 << 20;

  // By name and overload.
  std::map<std::pair<std::string, std::string>, const onnx::FunctionProto*> local_;
  int64_t budget_ = kMaxExpandedBytes;
};

}  // namespace quern::onnx_import
