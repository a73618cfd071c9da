#include "graph/mge/operator_names.h"

#include <xxhash.h>

#include <map>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "graph/mge/lowerings.h"

namespace quern::mge {
namespace {

// They are here only so that a refusal can name them. Each may have a version, such as V1.
constexpr std::string_view kUnsupportedOperators =
    "Argsort Convolution3D Convolution3DBackwardData Copy Correlation Cumsum CvtColor "
    "DeformableConvForward DeformablePSROIPoolingForward Diag Dot Dropout ExternCOprRunner Eye "
    "FakeQuant GaussianRNG GroupLocal GroupNorm Images2Neibs IncrSubtensor "
    "IndexingIncrMultiAxisVec IndexingOneHot IndexingRemap IndexingSetMultiAxisVec "
    "IndexingSetOneHot InstanceNorm Local LocalShareForward Loop LRN LSTM LSTMCell MatrixInverse "
    "MeshIndexing MultiHeadAttn MultipleDeviceTensorWithFormatHolder NMSKeep Remap RNN RNNCell "
    "ROIAlign ROIPooling SetSubtensor SharedDeviceTensorWithFormat SlidingWindowTranspose SVD "
    "TensorRTRuntimeOpr Tile TopK UniformRNG WarpAffine WarpPerspective Where";

uint64_t IdOf(const std::string& name) {
  constexpr uint64_t kSeed = 20160701;
  // The closing NUL counts.
  return XXH64(name.c_str(), name.size() + 1, kSeed);
}

std::map<uint64_t, std::string> NamesById() {
  std::map<uint64_t, std::string> names;
  const auto add = [&](const std::string& name) { names.emplace(IdOf(name), name); };
  for (const auto& [name, lowering] : Lowerings()) add(name);
  for (std::string_view stem : absl::StrSplit(kUnsupportedOperators, ' ')) {
    for (std::string_view version : {"", "V1", "V2", "V3"}) add(absl::StrCat(stem, version));
  }
  return names;
}

}  // namespace

std::string NameOfOperatorId(uint64_t id) {
  static const absl::NoDestructor names(NamesById());
  const auto found = names->find(id);
  return found != names->end() ? found->second : absl::StrCat("0x", absl::Hex(id));
}

std::string RegisteredName(std::string_view type) {
  constexpr std::string_view kShortened[] = {"ConvolutionV2", "ConvolutionBackwardDataV2",
                                             "ConvBiasForwardV4", "BatchConvBiasForwardV1"};
  for (std::string_view name : kShortened) {
    if (type == name.substr(0, name.rfind('V'))) return std::string(name);
  }
  return std::string(type);
}

}  // namespace quern::mge
