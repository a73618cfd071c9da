// The CUDA plugin's own algorithms. Each is an sdk::Algorithm in a file of its own.
#pragma once

#include "plugins/sdk/algorithm.h"

namespace quern::cuda {

using sdk::Call;
using sdk::Candidate;
using sdk::Candidates;
using sdk::CeilDiv;
using sdk::Dims;
using sdk::Problem;
using sdk::RoundUp;

// These two also take BatchConvBias.
void DirectConvolution(const Problem&, Candidates&);
void ImplicitGemmConvolution(const Problem&, Candidates&);
void DepthwiseConvolution(const Problem&, Candidates&);

void GemmDotProduct(const Problem&, Candidates&);
void ImplicitGemmPrecomputedDotProduct(const Problem&, Candidates&);

void DirectMatMul(const Problem&, Candidates&);
void Pooling(const Problem&, Candidates&);
void Resize(const Problem&, Candidates&);
void Elemwise(const Problem&, Candidates&);
void AddUpdate(const Problem&, Candidates&);
void TypeCvt(const Problem&, Candidates&);
void Copy(const Problem&, Candidates&);
void Reduce(const Problem&, Candidates&);
void Softmax(const Problem&, Candidates&);
void TypedChain(const Problem&, Candidates&);
void Gather(const Problem&, Candidates&);
void Iota(const Problem&, Candidates&);
void Accumulate(const Problem&, Candidates&);
void LayerNormalization(const Problem&, Candidates&);
void BatchNormalization(const Problem&, Candidates&);
void Rotation(const Problem&, Candidates&);
void TiledAttention(const Problem&, Candidates&);
void AttentionInPasses(const Problem&, Candidates&);
void DirectByteProduct(const Problem&, Candidates&);

// These two also offer what a library lists for a problem that they make of theirs.
using Library = std::function<void(const Problem&, Candidates&)>;
void StagedByteProduct(const Library&, const Problem&, Candidates&);
void ProductWithSmallWeights(const Library&, const Problem&, Candidates&);

inline constexpr sdk::Algorithm kAlgorithms[] = {
    ImplicitGemmConvolution,
    DepthwiseConvolution,
    GemmDotProduct,
    ImplicitGemmPrecomputedDotProduct,
    DirectConvolution,
    DirectMatMul,
    Pooling,
    Resize,
    Elemwise,
    AddUpdate,
    TypeCvt,
    Copy,
    Reduce,
    Softmax,
    TypedChain,
    Gather,
    Iota,
    Accumulate,
    LayerNormalization,
    BatchNormalization,
    Rotation,
    TiledAttention,
    AttentionInPasses,
    DirectByteProduct,
};

}  // namespace quern::cuda
