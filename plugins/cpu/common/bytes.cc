#include "plugins/cpu/common/bytes.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/common/bytes.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

using ByteVectors = hn::ScalableTag<uint8_t>;
constexpr int64_t kBytes = 4 * kLanes;

// Stores load(offset) all over at least one vector. All but the first and the last are aligned.
template <typename Load>
HWY_INLINE void Cover(uint8_t* to, int64_t bytes, int64_t element_bytes, Load load) {
  const auto store = [&](int64_t at) HWY_ATTR { hn::StoreU(load(at), ByteVectors(), to + at); };
  store(0);
  int64_t at =
      (kBytes - static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) % kBytes)) & -element_bytes;
  for (; at + 4 * kBytes <= bytes; at = Opaque(at + 4 * kBytes)) {
    QUERN_UNROLL for (int64_t i = 0; i < 4; ++i) store(at + i * kBytes);
  }
  for (; at + kBytes <= bytes; at = Opaque(at + kBytes)) store(at);
  store(bytes - kBytes);
}

}  // namespace

void CopyBytes(void* to, const void* from, int64_t bytes) {
  if (bytes < kBytes) return static_cast<void>(std::memcpy(to, from, bytes));
  Cover(static_cast<uint8_t*>(to), bytes, 1, [from](int64_t at) HWY_ATTR {
    return hn::LoadU(ByteVectors(), static_cast<const uint8_t*>(from) + at);
  });
}

void FillElements(void* to, const void* element, int64_t element_bytes, int64_t count) {
  const auto fill = [&]<typename T>(T value) HWY_ATTR {
    std::memcpy(&value, element, sizeof(T));
    if (count * element_bytes < kBytes)
      return static_cast<void>(std::fill_n(static_cast<T*>(to), count, value));
    const auto copies = hn::BitCast(ByteVectors(), hn::Set(hn::ScalableTag<T>(), value));
    Cover(static_cast<uint8_t*>(to), count * element_bytes, element_bytes,
          [&](int64_t) HWY_ATTR { return copies; });
  };
  if (element_bytes == 1) return fill(uint8_t());
  if (element_bytes == 2) return fill(uint16_t());
  element_bytes == 4 ? fill(uint32_t()) : fill(uint64_t());
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(CopyBytes);
void CopyBytes(void* to, const void* from, int64_t bytes) {
  HWY_DYNAMIC_DISPATCH(CopyBytes)(to, from, bytes);
}

HWY_EXPORT(FillElements);
void FillElements(void* to, const void* element, int64_t element_bytes, int64_t count) {
  HWY_DYNAMIC_DISPATCH(FillElements)(to, element, element_bytes, count);
}

}  // namespace quern::cpu
#endif
