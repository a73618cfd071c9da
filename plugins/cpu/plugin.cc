#include "plugins/sdk/plugin.h"

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/instruction_set.h"

extern "C" const QuernPluginApi* quern_plugin_query(const QuernHostApi* /*host*/) {
  namespace cpu = quern::cpu;
  static constexpr quern::sdk::Algorithm kAlgorithms[] = {
      cpu::ImplicitGemmConvolution,
      cpu::StagedRowsConvolution,
      cpu::DepthwiseConvolution,
      cpu::Im2colConvolution,
      cpu::WinogradConvolution,
      cpu::NaiveConvolution,
      cpu::PhasedDeconvolution,
      cpu::Col2imDeconvolution,
      cpu::NaiveDeconvolution,
      cpu::PackedMatMul,
      cpu::NaiveMatMul,
      cpu::VectorPooling,
      cpu::NaivePooling,
      cpu::VectorElemwise,
      cpu::NaiveElemwise,
      cpu::BlockedCopy,
      cpu::NaiveCopy,
      cpu::VectorReduce,
      cpu::NaiveReduce,
      cpu::NaiveSoftmax,
      cpu::NaiveBatchNormalization,
      cpu::NaiveGather,
  };
  return quern::sdk::Export({"cpu", cpu::SelectInstructionSet, kAlgorithms});
}
