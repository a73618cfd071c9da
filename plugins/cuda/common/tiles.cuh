// One block's tile of a matrix product. Its operands pass through shared memory a slice of the
// depth at a time, and the next slice is fetched into registers while this one is multiplied.
#pragma once

#include "plugins/cuda/common/floats.cuh"

namespace quern::cuda {

inline constexpr int kTileThreads = 128, kTileRows = 64, kTileDepth = 16;

// An operand derives from one of the next three, whichever makes neighbouring threads read
// neighbouring words. Its Fetch(first) sets words[i] to the word of Line(i) at depth
// first + Depth(i), or to 0 outside the matrix.
template <typename Word, int kLines>
struct FetchedAlongDepth {
  static constexpr int kCount = kLines * kTileDepth / kTileThreads;

  __device__ static int Line(int i) {
    return static_cast<int>(threadIdx.x) / kTileDepth + i * (kTileThreads / kTileDepth);
  }
  __device__ static int Depth(int /*i*/) { return static_cast<int>(threadIdx.x) % kTileDepth; }

  Word words[kCount];
};

template <typename Word>
struct FetchedAcrossLines {
  static constexpr int kCount = kTileDepth;

  __device__ static int Line(int /*i*/) { return static_cast<int>(threadIdx.x); }
  __device__ static int Depth(int i) { return i; }

  Word words[kCount];
};

// The same for a tile with fewer lines than the block has threads.
template <typename Word, int kLines>
struct FetchedAcrossFewLines {
  static constexpr int kCount = kLines * kTileDepth / kTileThreads;

  __device__ static int Line(int /*i*/) { return static_cast<int>(threadIdx.x) % kLines; }
  __device__ static int Depth(int i) {
    return static_cast<int>(threadIdx.x) / kLines + i * (kTileThreads / kLines);
  }

  Word words[kCount];
};

// Dense rows of `depth` elements, of which the tile has the first `lines` at most.
template <typename Word, typename Element, int kLines>
struct DenseOperand : FetchedAlongDepth<Word, kLines> {
  __device__ DenseOperand(const Element* first_line, int line_count, int line_depth)
      : elements(first_line), lines(line_count), depth(line_depth) {}

  __device__ void Fetch(int first) {
    const int k = first + this->Depth(0);
#pragma unroll
    for (int i = 0; i < this->kCount; ++i) {
      const int line = this->Line(i);
      this->words[i] =
          line < lines && k < depth ? static_cast<Word>(elements[line * depth + k]) : 0;
    }
  }

  const Element* elements;
  int lines, depth;
};

__device__ inline float MultiplyAdd(float a, float b, float sum) { return fmaf(a, b, sum); }
// Each word is four int8.
__device__ inline int MultiplyAdd(int a, int b, int sum) { return __dp4a(a, b, sum); }

// A thread has eight neighbouring rows, and every sixteenth column, so that a warp's stores along
// the columns coalesce.
template <typename Word, int kColumns>
class TileProduct {
 public:
  static constexpr int kRowsEach = 8, kAcross = 16, kColumnsEach = kColumns / kAcross;

  __device__ static int Row(int i) {
    return static_cast<int>(threadIdx.x) / kAcross * kRowsEach + i;
  }
  __device__ static int Column(int j) {
    return static_cast<int>(threadIdx.x) % kAcross + j * kAcross;
  }

  template <typename Rows, typename Columns>
  __device__ void Accumulate(int depth, Rows rows, Columns columns) {
    // The spare quad spreads a line's words over the banks.
    __shared__ Quad row_words[kTileDepth][kTileRows / 4 + 1];
    __shared__ Quad column_words[kTileDepth][kColumns / 4 + 1];
    rows.Fetch(0);
    columns.Fetch(0);
    for (int first = 0; first < depth; first += kTileDepth) {
#pragma unroll
      for (int i = 0; i < Rows::kCount; ++i) {
        const int line = Rows::Line(i);
        row_words[Rows::Depth(i)][line / 4].lanes[line % 4] = rows.words[i];
      }
#pragma unroll
      for (int i = 0; i < Columns::kCount; ++i) {
        // Four of one thread's columns make a quad.
        const int thread = Columns::Line(i) % kAcross, j = Columns::Line(i) / kAcross;
        column_words[Columns::Depth(i)][j / 4 * kAcross + thread].lanes[j % 4] = columns.words[i];
      }
      __syncthreads();
      if (first + kTileDepth < depth) {
        rows.Fetch(first + kTileDepth);
        columns.Fetch(first + kTileDepth);
      }
#pragma unroll
      for (int k = 0; k < kTileDepth; ++k)
        Multiply(&row_words[k][Row(0) / 4], &column_words[k][Column(0)]);
      __syncthreads();
    }
  }

  __device__ Word sum(int i, int j) const { return sums_[i][j]; }
  __device__ Word& sum(int i, int j) { return sums_[i][j]; }

 private:
  using Quad = Pack<Word, 4>;

  __device__ void Multiply(const Quad* own_rows, const Quad* own_columns) {
    const Quad rows[] = {own_rows[0], own_rows[1]};
#pragma unroll
    for (int j = 0; j < kColumnsEach; j += 4) {
      const Quad columns = own_columns[j / 4 * kAcross];
#pragma unroll
      for (int i = 0; i < kRowsEach; ++i) {
#pragma unroll
        for (int lane = 0; lane < 4; ++lane) {
          Word& sum = sums_[i][j + lane];
          sum = MultiplyAdd(rows[i / 4].lanes[i % 4], columns.lanes[lane], sum);
        }
      }
    }
  }

  Word sums_[kRowsEach][kColumnsEach] = {};
};

}  // namespace quern::cuda
