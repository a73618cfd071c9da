// The random choices that families share.
#pragma once

#include "test/conformance/test_case.h"

namespace quern::conformance {

using Arrangement = TestCase::Arrangement;
using Input = TestCase::Input;
using enum Arrangement;

inline int64_t Channels(TestCase& t) {
  return t.Pick(
      {1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 63, 64, 65, 70});
}
// Near the multiples of the widest register tiles.
inline int64_t WideChannels(TestCase& t) { return t.Pick({61, 64, 96, 125, 128, 143}); }
inline int64_t Side(TestCase& t) { return t.Pick({1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14}); }
inline Arrangement Image(TestCase& t) {
  return t.OneIn(12) ? kShuffled : t.Pick({kChannelsLast, kChannelsLast, kChannelsLastSlice});
}
inline Arrangement Any(TestCase& t) {
  return t.Pick({kRowMajor, kChannelsLast, kChannelsLastSlice, kRowMajorSlice, kShuffled});
}

inline Dims AnyShape(TestCase& t, int64_t min_rank) {
  Dims shape(t.Between(min_rank, 4));
  for (int64_t& extent : shape) extent = t.Between(1, 5);
  if (!shape.empty()) shape[t.Between(0, std::ssize(shape) - 1)] = t.OneIn(8) ? 700 : Channels(t);
  return shape;
}

// A shape that broadcasts to this one.
inline Dims Thinned(TestCase& t, Dims shape) {
  if (!t.OneIn(3)) return shape;
  for (int64_t& extent : shape) extent = t.OneIn(2) ? 1 : extent;
  return {shape.begin() + t.Between(0, std::ssize(shape)), shape.end()};
}

inline Input Bytes(Dims shape, Arrangement arrangement, bool constant, DataType type) {
  const double low = type.storage() == DataType::kInt8 ? -128 : 0;
  return {std::move(shape), arrangement, constant, type, low, low + 255};
}

inline std::string AnyRounding(TestCase& t) { return t.Pick({"TIES_TO_EVEN", "TIES_AWAY"}); }

inline DataType AnyQuantized(TestCase& t) {
  const double scale = t.Pick({0.5, 0.02, 0.37});
  return t.OneIn(2) ? *DataType::Quantized(DataType::kInt8, scale, t.Pick({0, 0, -128, 5}))
                    : *DataType::Quantized(DataType::kUint8, scale, t.Pick({0, 3, 128, 255}));
}

}  // namespace quern::conformance
