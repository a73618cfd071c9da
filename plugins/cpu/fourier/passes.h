// The vector steps of a fast Fourier transform.
#pragma once

#include <cstdint>

namespace quern::cpu {

// Complex numbers, with their real and imaginary parts in two arrays.
template <typename T>
struct ComplexPlanes {
  T *real, *imaginary;
};

// One pass of Stockham's algorithm, which needs no reordering at the end. It reads
// [radix, groups, width] and writes [groups, radix, width]. Transforms that are interleaved only
// widen the last axis, along which the vectors lie.
template <typename T>
struct FourierPass {
  ComplexPlanes<T> from, to;
  int64_t radix, groups, width;
  // Pairs of parts. Number k * root_step is exp(-2πik / (radix * groups)).
  const T* roots;
  int64_t root_step;
};
void RunFourierPass(const FourierPass<float>& pass);
void RunFourierPass(const FourierPass<double>& pass);

// Conjugates [rows, width] in place, and multiplies each row by its factor, a pair of parts.
template <typename T>
struct ConjugateProduct {
  ComplexPlanes<T> data;
  int64_t rows, width;
  const T* factors;
};
void RunConjugateProduct(const ConjugateProduct<float>& product);
void RunConjugateProduct(const ConjugateProduct<double>& product);

}  // namespace quern::cpu
