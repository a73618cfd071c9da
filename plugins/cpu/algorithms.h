// Every algorithm of the CPU plugin. Each is an sdk::Algorithm.
#pragma once

#include "plugins/sdk/algorithm.h"

namespace quern::cpu {

using sdk::Call;
using sdk::Candidate;
using sdk::Candidates;
using sdk::CeilDiv;
using sdk::Dims;
using sdk::Problem;
using sdk::RoundUp;

// These two also take ConvolutionBackwardData and BatchConvBias, and the first MatMul.
void IntegerConvolution(const Problem&, Candidates&);
void NaiveConvolution(const Problem&, Candidates&);

void ImplicitGemmConvolution(const Problem&, Candidates&);
void StagedRowsConvolution(const Problem&, Candidates&);
void Im2colConvolution(const Problem&, Candidates&);
void WinogradConvolution(const Problem&, Candidates&);
void WinogradPerSample(const Problem&, Candidates&);
void DepthwiseConvolution(const Problem&, Candidates&);
void PlanarConvolution(const Problem&, Candidates&);
void PrologueConvolution(const Problem&, Candidates&);
void BandedLayers(const Problem&, Candidates&);

void PhasedDeconvolution(const Problem&, Candidates&);
void Col2imDeconvolution(const Problem&, Candidates&);

void DynamicQuantize(const Problem&, Candidates&);
// IntegerMatMul and IntegerConvolution, and also MatMul and Convolution in 8 bits.
void ByteProducts(const Problem&, Candidates&);
void ByteDepthwise(const Problem&, Candidates&);
void BytePooling(const Problem&, Candidates&);
void BlockProducts(const Problem&, Candidates&);
void NaiveQuantizedProducts(const Problem&, Candidates&);

// These three also take MixedMatMul.
void NaiveMatMul(const Problem&, Candidates&);
void PackedMatMul(const Problem&, Candidates&);
void RoundingMatMul(const Problem&, Candidates&);
void Float64MatMul(const Problem&, Candidates&);
void NaiveAttention(const Problem&, Candidates&);
void BlockedAttention(const Problem&, Candidates&);
void StreamedAttention(const Problem&, Candidates&);
void NaiveRotation(const Problem&, Candidates&);
void VectorRotation(const Problem&, Candidates&);

void NaivePooling(const Problem&, Candidates&);
void VectorPooling(const Problem&, Candidates&);
void PlanarPooling(const Problem&, Candidates&);

void NaiveElemwise(const Problem&, Candidates&);
// It also takes TypeCvt and Select.
void VectorElemwise(const Problem&, Candidates&);

void NaiveCopy(const Problem&, Candidates&);
void BlockedCopy(const Problem&, Candidates&);

void NaiveReduce(const Problem&, Candidates&);
void VectorReduce(const Problem&, Candidates&);

void NaiveTypeCvt(const Problem&, Candidates&);

void NaiveResize(const Problem&, Candidates&);
void NearestResize(const Problem&, Candidates&);
void VectorResize(const Problem&, Candidates&);
void PlanarResize(const Problem&, Candidates&);

void NaiveSoftmax(const Problem&, Candidates&);
void VectorSoftmax(const Problem&, Candidates&);
void NaiveBatchNormalization(const Problem&, Candidates&);
void VectorBatchNormalization(const Problem&, Candidates&);
void NaiveGroupNormalization(const Problem&, Candidates&);
void VectorGroupNormalization(const Problem&, Candidates&);
void NaiveLayerNormalization(const Problem&, Candidates&);
void VectorLayerNormalization(const Problem&, Candidates&);

// These two also take GatherElements.
void NaiveGather(const Problem&, Candidates&);
void BlockedGather(const Problem&, Candidates&);
void NaiveBags(const Problem&, Candidates&);
void BlockedBags(const Problem&, Candidates&);
// These two take FindWhere and NonZero.
void NaiveSearch(const Problem&, Candidates&);
void VectorSearch(const Problem&, Candidates&);
void NaiveSelect(const Problem&, Candidates&);
void NaiveIota(const Problem&, Candidates&);
void BlockedIota(const Problem&, Candidates&);
void NaiveScatter(const Problem&, Candidates&);
void BlockedScatter(const Problem&, Candidates&);
void NaiveTopIndices(const Problem&, Candidates&);
void VectorTopIndices(const Problem&, Candidates&);
void NaiveAccumulate(const Problem&, Candidates&);
void BlockedAccumulate(const Problem&, Candidates&);
void NaiveRandom(const Problem&, Candidates&);
void BlockedRandom(const Problem&, Candidates&);
void NaiveRecurrence(const Problem&, Candidates&);
void PackedRecurrence(const Problem&, Candidates&);
void NaiveGridSample(const Problem&, Candidates&);
void VectorGridSample(const Problem&, Candidates&);
void NaiveRoiAlign(const Problem&, Candidates&);
void VectorRoiAlign(const Problem&, Candidates&);
void NaiveNonMaxSuppression(const Problem&, Candidates&);
void VectorNonMaxSuppression(const Problem&, Candidates&);
void NaiveAddUpdate(const Problem&, Candidates&);
void NaiveCheckEqual(const Problem&, Candidates&);

// Each of these three lists a tuned algorithm and a naive one.
void FourierTransforms(const Problem&, Candidates&);
void TreeEnsembles(const Problem&, Candidates&);
void LinearAttention(const Problem&, Candidates&);

void NaiveCouplePairs(const Problem&, Candidates&);
void NaiveCountNgrams(const Problem&, Candidates&);
void NaiveSumBlocks(const Problem&, Candidates&);
void NaiveFindKey(const Problem&, Candidates&);
void NaiveGroupRows(const Problem&, Candidates&);
void NaiveDeterminant(const Problem&, Candidates&);
void NaiveBitCast(const Problem&, Candidates&);
void NaivePoolingIndices(const Problem&, Candidates&);

// The plain algorithm that every operator has, for any strides.
template <typename K, typename... Arguments>
Candidate Naive(Arguments... arguments) {
  return {.name = "naive",
          .category = QUERN_CATEGORY_NAIVE,
          .attributes = QUERN_ALGORITHM_REPRODUCIBLE | QUERN_ALGORITHM_NAIVE,
          .create = sdk::Factory<K>(std::move(arguments)...)};
}

}  // namespace quern::cpu
