#include "plugins/sdk/plugin.h"

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/instruction_set.h"

extern "C" const QuernPluginApi* quern_plugin_query(const QuernHostApi* /*host*/) {
  namespace cpu = quern::cpu;
  static constexpr quern::sdk::Algorithm kAlgorithms[] = {
      cpu::ImplicitGemmConvolution,
      cpu::StagedRowsConvolution,
      cpu::DepthwiseConvolution,
      cpu::PlanarConvolution,
      cpu::PrologueConvolution,
      cpu::BandedLayers,
      cpu::Im2colConvolution,
      cpu::WinogradConvolution,
      cpu::WinogradPerSample,
      cpu::IntegerConvolution,
      cpu::PhasedDeconvolution,
      cpu::Col2imDeconvolution,
      cpu::NaiveConvolution,

      cpu::PackedMatMul,
      cpu::NaiveMatMul,
      cpu::BlockedAttention,
      cpu::NaiveAttention,
      cpu::VectorPooling,
      cpu::NaivePooling,
      cpu::VectorElemwise,
      cpu::NaiveElemwise,
      cpu::BlockedCopy,
      cpu::NaiveCopy,
      cpu::VectorReduce,
      cpu::NaiveReduce,
      cpu::NaiveTypeCvt,
      cpu::VectorResize,
      cpu::NaiveResize,
      cpu::VectorSoftmax,
      cpu::NaiveSoftmax,
      cpu::VectorBatchNormalization,
      cpu::NaiveBatchNormalization,
      cpu::VectorLayerNormalization,
      cpu::NaiveLayerNormalization,
      cpu::NaiveGather,
      cpu::NaiveFindWhere,
      cpu::NaiveNonZero,
      cpu::NaiveSelect,
      cpu::NaiveIota,
      cpu::NaiveScatter,
      cpu::NaiveTopIndices,
      cpu::NaiveAccumulate,
      cpu::NaiveRandom,
      cpu::NaiveRecurrence,
      cpu::NaiveGridSample,
      cpu::NaiveRoiAlign,
      cpu::NaiveNonMaxSuppression,
      cpu::NaiveAddUpdate,
      cpu::NaiveCheckEqual,
  };
  return quern::sdk::Export({"cpu", cpu::SelectInstructionSet, kAlgorithms});
}
