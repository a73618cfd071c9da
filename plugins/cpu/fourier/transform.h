// A discrete Fourier transform of any length, in n log n steps.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/fourier/passes.h"

namespace quern::cpu {

// exp(-2πik / n), as the product of entries from two tables of about √n each.
class UnitRoots {
 public:
  explicit UnitRoots(int64_t n) : bits_(std::bit_width(static_cast<uint64_t>(n)) / 2) {
    const auto root = [&](int64_t k) {
      const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
      return std::array{std::cos(angle), std::sin(angle)};
    };
    for (int64_t k = 0; k < int64_t{1} << bits_; ++k) fine_.push_back(root(k));
    for (int64_t k = 0; k < n; k += std::ssize(fine_)) coarse_.push_back(root(k));
  }

  template <typename T>
  void Write(int64_t k, T* parts) const {
    const auto &a = coarse_[k >> bits_], &b = fine_[k & (fine_.size() - 1)];
    parts[0] = static_cast<T>(a[0] * b[0] - a[1] * b[1]);
    parts[1] = static_cast<T>(a[0] * b[1] + a[1] * b[0]);
  }

 private:
  int bits_;
  std::vector<std::array<double, 2>> fine_, coarse_;
};

// A length with only small prime factors takes a pass for each. Any other becomes a convolution
// with a chirp, as Bluestein showed, and so two longer transforms.
//
// The tables are made anew in each run. That takes one step for each point, whereas packed tables
// would stay for every length that a model has ever been given.
template <typename T>
class FourierTransform {
 public:
  FourierTransform(int64_t length, ScratchLayout& tables) : length_(length), points_(length) {
    if (!Factorize()) {
      points_ = std::ranges::min({PowerOfTwoTimes(1), PowerOfTwoTimes(3), PowerOfTwoTimes(5)});
      Factorize();
    }
    roots_ = tables.Add<T>(2 * points_);
    chirp_ = tables.Add<T>(is_convolution() ? 2 * length_ : 0);
    filter_ = tables.Add<T>(is_convolution() ? 2 * points_ : 0);
  }

  // The rows that each plane must have.
  int64_t points() const { return points_; }
  // If so, Run must be given the conjugate of the signal.
  bool is_convolution() const { return points_ != length_; }

  // Making these is too slow for a mere list of candidates.
  struct Roots {
    UnitRoots of_points, of_chirp;
  };
  Roots MakeRoots() const {
    return {UnitRoots(points_), UnitRoots(is_convolution() ? 2 * length_ : 1)};
  }

  // It overwrites both pairs of planes.
  void FillTables(const Roots& roots, std::byte* tables, ComplexPlanes<T> data,
                  ComplexPlanes<T> spare) const {
    for (int64_t k = 0; k < points_; ++k) roots.of_points.Write(k, roots_.In(tables) + 2 * k);
    if (!is_convolution()) return;
    std::fill_n(data.real, points_, 0);
    std::fill_n(data.imaginary, points_, 0);
    for (int64_t k = 0; k < length_; ++k) {
      T* chirp = chirp_.In(tables) + 2 * k;
      roots.of_chirp.Write(k * k % (2 * length_), chirp);
      for (const int64_t at : {k, k == 0 ? 0 : points_ - k}) {
        data.real[at] = chirp[0];
        data.imaginary[at] = -chirp[1];
      }
    }
    RunPasses(tables, data, spare, 1);
    T* filter = filter_.In(tables);
    for (int64_t k = 0; k < points_; ++k) {
      filter[2 * k] = data.real[k] / static_cast<T>(points_);
      filter[2 * k + 1] = -data.imaginary[k] / static_cast<T>(points_);
    }
  }

  // Transforms each column of [points, width], whose rows after the signal must be zeros. The
  // result is in one of the two pairs of planes.
  ComplexPlanes<T> Run(std::byte* tables, ComplexPlanes<T> data, ComplexPlanes<T> spare,
                       int64_t width) const {
    const auto multiply = [&](int64_t rows, const Region<T>& factors) {
      RunConjugateProduct(ConjugateProduct<T>{data, rows, width, factors.In(tables)});
    };
    if (is_convolution()) multiply(length_, chirp_);
    RunPasses(tables, data, spare, width);
    if (!is_convolution()) return data;
    // Between two conjugations, a forward transform is an inverse one.
    multiply(points_, filter_);
    RunPasses(tables, data, spare, width);
    multiply(length_, chirp_);
    return data;
  }

 private:
  // Returns whether the radices make up all the points. With the even ones last, the highest
  // frequency meets no rounded factor, and so is exactly real for a real signal.
  bool Factorize() {
    // An odd radix takes about as many steps for each point as it is large.
    constexpr int64_t kLargestRadix = 61;
    radices_.clear();
    int64_t rest = points_;
    const auto divide = [&](int64_t radix) {
      for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
    };
    for (int64_t radix = 3; radix <= kLargestRadix; radix += 2) divide(radix);
    divide(4);
    divide(2);
    return rest == 1;
  }

  // The least that holds the convolution.
  int64_t PowerOfTwoTimes(int64_t factor) const {
    while (factor < 2 * length_ - 1) factor *= 2;
    return factor;
  }

  // Swaps the planes as it goes, so that `data` has the result.
  void RunPasses(std::byte* tables, ComplexPlanes<T>& data, ComplexPlanes<T>& spare,
                 int64_t width) const {
    for (int64_t done = 1; const int64_t radix : radices_) {
      RunFourierPass(FourierPass<T>{data, spare, radix, points_ / done / radix, width * done,
                                    roots_.In(tables), done});
      std::swap(data, spare);
      done *= radix;
    }
  }

  int64_t length_, points_;
  sdk::Dims radices_;
  Region<T> roots_, chirp_, filter_;
};

}  // namespace quern::cpu
