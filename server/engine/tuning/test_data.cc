#include "server/engine/tuning/test_data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "absl/strings/str_format.h"

namespace quern {
namespace {

constexpr uint64_t kSeedSpreader = 0x9E3779B97F4A7C15U;

template <typename T, typename Make>
void Fill(std::span<std::byte> memory, uint64_t state, Make make) {
  for (T& element : std::span(reinterpret_cast<T*>(memory.data()), memory.size() / sizeof(T))) {
    // Knuth's generator: weights are large, and its high bits are random enough.
    state = state * 6364136223846793005U + 1442695040888963407U;
    element = static_cast<T>(make(static_cast<int32_t>(state >> 32)));
  }
}

// `tolerance` bounds the relative L2 error, and ten times it the largest.
template <typename T, typename Decode>
std::string Compare(std::span<const std::byte> expected, std::span<const std::byte> actual,
                    double tolerance, Decode decode) {
  const size_t count = expected.size() / sizeof(T);
  double signal = 0, noise = 0, largest = 0, finite = 0;
  for (size_t i = 0; i < count; ++i) {
    const double want = decode(reinterpret_cast<const T*>(expected.data())[i]);
    const double got = decode(reinterpret_cast<const T*>(actual.data())[i]);
    if (std::isfinite(want) && std::isfinite(got)) {
      signal += want * want;
      noise += (got - want) * (got - want);
      largest = std::max(largest, std::abs(got - want));
      ++finite;
    } else if (want != got && !(std::isnan(want) && std::isnan(got))) {
      return absl::StrFormat("element %d is %g instead of %g", i, got, want);
    }
  }
  const double scale = std::max(std::sqrt(signal / finite), 1e-2);
  const double error = std::sqrt(noise / finite) / scale;
  if (error > tolerance || largest > 10 * tolerance * scale) {
    return absl::StrFormat("relative error %.2g overall and %.2g at worst", error, largest / scale);
  }
  return "";
}

}  // namespace

void FillRandomly(DataType type, std::span<std::byte> memory, uint64_t seed) {
  seed *= kSeedSpreader;
  const auto unit = [](int32_t bits) { return static_cast<float>(bits) * 0x1p-31F; };
  switch (type.storage()) {
    case DataType::kFloat32:
      return Fill<float>(memory, seed, unit);
    case DataType::kFloat64:
      return Fill<double>(memory, seed, unit);
    case DataType::kFloat16:
      return Fill<uint16_t>(memory, seed, [](int32_t bits) { return (bits & 0x87FF) | 0x3000; });
    case DataType::kBfloat16:
      return Fill<uint16_t>(memory, seed, [](int32_t bits) { return (bits & 0x80FF) | 0x3E00; });
    case DataType::kInt8:
    case DataType::kUint8:
      return Fill<uint8_t>(memory, seed, [](int32_t bits) { return bits >> 24; });
    case DataType::kBool:
      return Fill<uint8_t>(memory, seed, [](int32_t bits) { return bits < 0; });
    default:
      // They may be indices.
      std::ranges::fill(memory, std::byte{0});
  }
}

void FillLikeWeights(DataType type, std::span<std::byte> memory, uint64_t seed) {
  if (type.storage() != DataType::kInt8 && type.storage() != DataType::kUint8)
    return FillRandomly(type, memory, seed);
  const int middle = type.storage() == DataType::kUint8 ? 128 : 0;
  Fill<uint8_t>(memory, seed * kSeedSpreader, [middle](int32_t bits) {
    // One in 256 has the whole range. The others are the sum of three draws.
    const auto draw = [&](int shift) { return (bits >> shift & 31) - 16; };
    return (bits & 0xFF) == 0 ? bits >> 24 : middle + 1 + draw(8) + draw(16) + draw(24);
  });
}

bool HasNan(DataType type, std::span<const std::byte> memory) {
  const auto any = [&]<typename T>(T) {
    return std::ranges::any_of(
        std::span(reinterpret_cast<const T*>(memory.data()), memory.size() / sizeof(T)),
        [](T value) { return std::isnan(static_cast<float>(value)); });
  };
  return type == DataType::kFloat32 ? any(float{}) : type == DataType::kFloat16 && any(_Float16{});
}

std::string DescribeMismatch(DataType type, std::span<const std::byte> expected,
                             std::span<const std::byte> actual, double product_error) {
  constexpr double kTenBitTolerance = 4e-3;
  switch (type.storage()) {
    case DataType::kFloat32:
      return Compare<float>(expected, actual, std::max(2 * product_error, 1e-4), std::identity());
    case DataType::kFloat64:
      return Compare<double>(expected, actual, 1e-12, std::identity());
    case DataType::kFloat16:
      return Compare<uint16_t>(expected, actual, kTenBitTolerance, [](uint16_t bits) {
        return static_cast<double>(std::bit_cast<_Float16>(bits));
      });
    case DataType::kBfloat16:
      return Compare<uint16_t>(expected, actual, 3e-2, [](uint16_t bits) {
        return std::bit_cast<float>(uint32_t{bits} << 16);
      });
    default:
      const auto [where, _] = std::ranges::mismatch(expected, actual);
      if (where == expected.end()) return "";
      return absl::StrFormat("element %d differs", (where - expected.begin()) / ElementBytes(type));
  }
}

}  // namespace quern
