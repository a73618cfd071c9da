#include "plugins/sdk/plugin.h"

#include <format>

#include "plugins/cpu/common/instruction_set.h"
#include "plugins/onednn/primitive.h"

namespace {

std::string Open() {
  // The host keeps the kernels that it wants, so a second cache would only hold the losers.
  dnnl::set_primitive_cache_capacity(0);
  const dnnl::version_t& version = *dnnl::version();
  return std::format("oneDNN {}.{}.{}, instruction set {:#x}, {}", version.major, version.minor,
                     version.patch, static_cast<unsigned>(dnnl::get_effective_cpu_isa()),
                     quern::cpu::SelectInstructionSet());
}

}  // namespace

extern "C" const QuernPluginApi* quern_plugin_query(const QuernHostApi* /*host*/) {
  namespace onednn = quern::onednn;
  static constexpr quern::sdk::Algorithm kAlgorithms[] = {onednn::ByteProducts, onednn::Convolution,
                                                          onednn::Deconvolution, onednn::MatMul};
  return quern::sdk::Export({"onednn", Open, kAlgorithms});
}
