// Unlike std::max and std::fmax, these give NaN if either operand is, whichever comes first.
#pragma once

namespace quern::sdk {

// NOLINTBEGIN(misc-redundant-expression): std::isnan is not yet constexpr, which CUDA kernels need.
template <typename T>
constexpr T Greater(T x, T y) {
  return x > y || x != x ? x : y;
}

template <typename T>
constexpr T Lesser(T x, T y) {
  return x < y || x != x ? x : y;
}
// NOLINTEND(misc-redundant-expression)

}  // namespace quern::sdk
