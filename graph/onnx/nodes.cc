#include "graph/onnx/nodes.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "graph/ir/errors.h"

namespace quern::onnx_import {
namespace {

// A newer opset may change what operators mean.
constexpr int64_t kNewestOpset = 27, kNewestMachineLearningOpset = 5;

// Quern reads each operator as opset 7 defines it, or a later one. These are the opsets from which
// those definitions date, and every other dates from the first.
constexpr std::pair<int64_t, std::string_view> kOldestDefinitions[] = {
    {7,
     "Acos Add And Asin Atan AveragePool BatchNormalization Cos Div Dropout Equal GRU Gemm Greater "
     "LSTM Less Mul Multinomial Or PRelu Pow RNN Sin Sub Tan Upsample Xor"},
    {6,
     "Abs Cast Ceil Clip Elu Exp Floor HardSigmoid InstanceNormalization LeakyRelu Log Max Mean "
     "Min "
     "Neg Reciprocal Relu Selu Sigmoid Sqrt Sum Tanh Tile"},
    {5, "Reshape"},
    {4, "Concat"},
    {2, "GlobalLpPool LpPool Pad Split"}};

bool IsStandard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

}  // namespace

std::string QualifiedName(const std::string& domain, const std::string& name) {
  return IsStandard(domain) ? name : absl::StrCat(domain, ".", name);
}

const std::string& NodeName(const onnx::NodeProto& node) {
  return node.name().empty() && !node.output().empty() ? node.output(0) : node.name();
}

bool HasBodies(const onnx::NodeProto& node) {
  return std::ranges::count(kOperatorsWithBodies, OperatorName(node)) != 0;
}

std::vector<std::string_view> NamesRead(const onnx::NodeProto& node) {
  std::vector<std::string_view> names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& body = attribute.g();
    absl::flat_hash_set<std::string_view> seen;
    for (const auto& input : body.input()) seen.insert(input.name());
    for (const auto& initializer : body.initializer()) seen.insert(initializer.name());
    for (const auto& inner : body.node()) seen.insert(inner.output().begin(), inner.output().end());
    const auto add = [&](std::string_view name) {
      if (seen.insert(name).second) names.push_back(name);
    };
    for (const auto& inner : body.node()) std::ranges::for_each(NamesRead(inner), add);
    for (const auto& output : body.output()) add(output.name());
  }
  std::erase(names, "");
  return names;
}

std::vector<std::string> OutputNames(const onnx::GraphProto& graph) {
  std::vector<std::string> names;
  for (const onnx::ValueInfoProto& output : graph.output()) names.push_back(output.name());
  return names;
}

// Protobuf's parser bounds the depth.
void VisitNested(const onnx::NodeProto& node,
                 const std::function<void(const onnx::NodeProto&)>& visit) {
  visit(node);
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) VisitNested(inner, visit);
  }
}

absl::StatusOr<int64_t> ReadOpset(const Opsets& opsets) {
  int64_t standard = 0;
  for (const onnx::OperatorSetIdProto& opset : opsets) {
    if (opset.domain() == kQuernDomain && opset.version() != 1) {
      return Unimplemented("expected version 1 of the quern domain, got ", opset.version());
    }
    if (opset.domain() == "ai.onnx.ml" && opset.version() > kNewestMachineLearningOpset) {
      return Unimplemented("expected a version of ai.onnx.ml up to ", kNewestMachineLearningOpset,
                           ", got ", opset.version());
    }
    if (!IsStandard(opset.domain())) continue;
    standard = opset.version();
    if (standard < 0 || standard > kNewestOpset)
      return Unimplemented("expected an opset up to ", kNewestOpset, ", got ", standard);
  }
  return standard;
}

absl::Status CheckOpset(const onnx::NodeProto& node, int64_t opset) {
  if (!IsStandard(node.domain())) return absl::OkStatus();
  if (opset == 0) return InvalidArgument("the model declares no ONNX opset; it may be truncated");
  for (const auto& [oldest, names] : kOldestDefinitions) {
    if (opset >= oldest) break;
    for (const std::string_view name : absl::StrSplit(names, ' ')) {
      if (name != node.op_type()) continue;
      return Unimplemented("it needs opset ", oldest, " or later, and the model has ", opset,
                           "; onnx.version_converter can upgrade the model");
    }
  }
  return absl::OkStatus();
}

}  // namespace quern::onnx_import
