// As TileProduct for words of four int8, but on tensor cores.
#pragma once

#include <mma.h>

#include "plugins/cuda/common/tiles.cuh"

namespace quern::cuda {

template <int kColumns>
class TensorCoreProduct {
 public:
  using Layout = TileProduct<int, kColumns>;
  static constexpr int kRowsEach = Layout::kRowsEach, kColumnsEach = Layout::kColumnsEach;

  __device__ static int Row(int i) { return Layout::Row(i); }
  __device__ static int Column(int j) { return Layout::Column(j); }

  template <typename Rows, typename Columns>
  __device__ void Accumulate(int depth, Rows rows, Columns columns) {
    namespace wmma = nvcuda::wmma;
    // Each fragment's bytes lie together, which gives them the alignment that a load needs.
    __shared__ Aligned<int[kSlices][kTileRows][4]> row_words;
    __shared__ Aligned<int[kSlices][kColumns][4]> column_words;
    __shared__ Aligned<int[kTileRows][kSumStride]> sums;
    // A warp has all the rows, and its own share of the columns.
    const int first_column = static_cast<int>(threadIdx.x) / kWarp * kAcross * kSide;
    wmma::fragment<wmma::accumulator, kSide, kSide, kSide, int> totals[kDown][kAcross];
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i)
      wmma::fill_fragment(totals[i / kAcross][i % kAcross], 0);
    rows.Fetch(0);
    columns.Fetch(0);
    for (int first = 0; first < depth; first += kTileDepth) {
#pragma unroll
      for (int i = 0; i < Rows::kCount; ++i)
        row_words.at[Rows::Depth(i) / 4][Rows::Line(i)][Rows::Depth(i) % 4] = rows.words[i];
#pragma unroll
      for (int i = 0; i < Columns::kCount; ++i) {
        column_words.at[Columns::Depth(i) / 4][Columns::Line(i)][Columns::Depth(i) % 4] =
            columns.words[i];
      }
      __syncthreads();
      if (first + kTileDepth < depth) {
        rows.Fetch(first + kTileDepth);
        columns.Fetch(first + kTileDepth);
      }
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        wmma::fragment<wmma::matrix_b, kSide, kSide, kSide, signed char, wmma::col_major>
            right[kAcross];
#pragma unroll
        for (int j = 0; j < kAcross; ++j)
          wmma::load_matrix_sync(right[j], Bytes(column_words.at[slice][first_column + j * kSide]),
                                 kSide);
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          wmma::fragment<wmma::matrix_a, kSide, kSide, kSide, signed char, wmma::row_major> left;
          wmma::load_matrix_sync(left, Bytes(row_words.at[slice][i * kSide]), kSide);
#pragma unroll
          for (int j = 0; j < kAcross; ++j)
            wmma::mma_sync(totals[i][j], left, right[j], totals[i][j]);
        }
      }
      __syncthreads();
    }
    // Which thread holds which sum of a fragment is not documented.
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      wmma::store_matrix_sync(&sums.at[i / kAcross * kSide][first_column + i % kAcross * kSide],
                              totals[i / kAcross][i % kAcross], kSumStride, wmma::mem_row_major);
    }
    __syncthreads();
    sums_ = sums.at;
  }

  __device__ int sum(int i, int j) const { return sums_[Row(i)][Column(j)]; }

 private:
  static constexpr int kSide = 16, kWarp = 32, kSlices = kTileDepth / 4, kDown = kTileRows / kSide,
                       kAcross = kColumns / kSide / (kTileThreads / kWarp),
                       kSumStride = kColumns + 4;

  template <typename Array>
  struct alignas(32) Aligned {
    Array at;
  };

  __device__ static const signed char* Bytes(const int* words) {
    return reinterpret_cast<const signed char*>(words);
  }

  const int (*sums_)[kSumStride] = nullptr;
};

}  // namespace quern::cuda
