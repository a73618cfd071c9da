#include "plugins/cpu/indexing/keys.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/indexing/keys.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// The lanes after the last key get the lowest key.
template <typename Key, typename Stored>
void Convert(const KeyFormat& format, const void* base, int64_t first, int64_t stride,
             int64_t count, Key* keys) {
  const hn::ScalableTag<Key> tag;
  constexpr int64_t kKeys = HWY_LANES(Key);
  const Stored* elements = static_cast<const Stored*>(base) + first;
  const bool is_float = format.infinity != 0;
  const auto flip = hn::Set(tag, static_cast<Key>(format.flip)),
             infinity = hn::Set(tag, static_cast<Key>(format.infinity)),
             nan_key = hn::Set(tag, static_cast<Key>(format.nan_key));
  const auto key_of = [&](auto bits) HWY_ATTR {
    if (!is_float) return hn::Xor(bits, flip);
    const auto magnitude = hn::And(bits, hn::Set(tag, std::numeric_limits<Stored>::max()));
    const auto key = hn::IfNegativeThenElse(bits, hn::Neg(magnitude), magnitude);
    return hn::IfThenElse(hn::Gt(magnitude, infinity), nan_key, hn::Xor(key, flip));
  };
  const auto store_last = [&](auto bits, int64_t at) HWY_ATTR {
    hn::StoreU(hn::IfThenElse(hn::FirstN(tag, count - at), key_of(bits),
                              hn::Set(tag, std::numeric_limits<Key>::min())),
               tag, keys + at);
  };
  int64_t i = 0;
  if (stride == 1) {
    for (; i + kKeys <= count; i += kKeys) {
      const auto bits = hn::LoadU(hn::Rebind<Stored, decltype(tag)>(), elements + i);
      if constexpr (sizeof(Stored) == sizeof(Key)) {
        hn::StoreU(key_of(bits), tag, keys + i);
      } else {
        hn::StoreU(key_of(hn::PromoteTo(tag, bits)), tag, keys + i);
      }
    }
    if constexpr (sizeof(Stored) == sizeof(Key)) {
      if (i < count) store_last(hn::LoadN(tag, elements + i, count - i), i);
      return;
    }
  }
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): these bytes are numbers.
  for (int64_t j = i; j < count; ++j) keys[j] = elements[j * stride];
  for (; i + kKeys <= count; i += kKeys)
    hn::StoreU(key_of(hn::LoadU(tag, keys + i)), tag, keys + i);
  if (i < count) store_last(hn::LoadU(tag, keys + i), i);
}

template <typename Key>
int64_t FindGreatest(const Key* keys, int64_t count, bool last_wins) {
  const hn::ScalableTag<Key> tag;
  constexpr int64_t kKeys = HWY_LANES(Key);
  auto greatest = hn::LoadU(tag, keys);
  for (int64_t i = kKeys; i < count; i += kKeys)
    greatest = hn::Max(greatest, hn::LoadU(tag, keys + i));
  greatest = hn::MaxOfLanes(tag, greatest);
  if (!last_wins) {
    for (int64_t i = 0;; i += kKeys) {
      const auto found = hn::Eq(hn::LoadU(tag, keys + i), greatest);
      if (!hn::AllFalse(tag, found)) return i + hn::FindKnownFirstTrue(tag, found);
    }
  }
  for (int64_t i = (count - 1) / kKeys * kKeys;; i -= kKeys) {
    const auto found = hn::And(hn::FirstN(tag, std::min(kKeys, count - i)),
                               hn::Eq(hn::LoadU(tag, keys + i), greatest));
    if (!hn::AllFalse(tag, found)) return i + hn::FindKnownLastTrue(tag, found);
  }
}

template <typename Key>
void KeepGreater(const Key* keys, int64_t count, Key position, bool last_wins, Key* greatest,
                 Key* positions) {
  const hn::ScalableTag<Key> tag;
  constexpr int64_t kKeys = HWY_LANES(Key);
  for (int64_t i = 0; i < count; i += kKeys) {
    const auto key = hn::LoadU(tag, keys + i), rival = hn::LoadU(tag, greatest + i);
    const auto wins = last_wins ? hn::Ge(key, rival) : hn::Gt(key, rival);
    hn::StoreU(hn::IfThenElse(wins, key, rival), tag, greatest + i);
    hn::StoreU(hn::IfThenElse(wins, hn::Set(tag, position), hn::LoadU(tag, positions + i)), tag,
               positions + i);
  }
}

template <typename Key>
void ColumnMaxima(const Key* keys, int64_t rows, int64_t columns, Key* maxima) {
  const hn::ScalableTag<Key> tag;
  constexpr int64_t kKeys = HWY_LANES(Key);
  for (int64_t column = 0; column < columns; column += kKeys) {
    auto greatest = hn::LoadU(tag, keys + column);
    for (int64_t row = 1; row < rows; ++row)
      greatest = hn::Max(greatest, hn::LoadU(tag, keys + row * columns + column));
    hn::StoreU(greatest, tag, maxima + column);
  }
}

template <typename Key>
int64_t Mark(const Key* keys, int64_t count, Key low, Key high, bool outside, uint64_t* marks) {
  const hn::ScalableTag<Key> tag;
  constexpr int64_t kKeys = HWY_LANES(Key);
  int64_t total = 0;
  for (int64_t first = 0; first < count; first += kKeyGroup) {
    uint64_t word = 0;
    QUERN_UNROLL for (int64_t i = 0; i < kKeyGroup; i += kKeys) {
      const auto key = hn::LoadU(tag, keys + first + i);
      const auto beyond = hn::Or(hn::Lt(key, hn::Set(tag, low)), hn::Gt(key, hn::Set(tag, high)));
      word |= hn::BitsFromMask(tag, beyond) << i;
    }
    if (!outside) word = ~word;
    if (count - first < kKeyGroup) word &= (uint64_t{1} << (count - first)) - 1;
    marks[first / kKeyGroup] = word;
    total += static_cast<int64_t>(hwy::PopCount(word));
  }
  return total;
}

template <typename Key, typename Stored>
KeyRoutines<Key> Routines() {
  return {Convert<Key, Stored>, FindGreatest<Key>, KeepGreater<Key>, ColumnMaxima<Key>, Mark<Key>};
}

}  // namespace

KeyRoutines<int32_t> NarrowKeyRoutines(const KeyFormat& format) {
  if (format.type == QUERN_INT8) return Routines<int32_t, int8_t>();
  if (format.type == QUERN_UINT16) return Routines<int32_t, uint16_t>();
  if (format.element_bytes == 1) return Routines<int32_t, uint8_t>();
  return format.element_bytes == 2 ? Routines<int32_t, int16_t>() : Routines<int32_t, int32_t>();
}

KeyRoutines<int64_t> WideKeyRoutines() { return Routines<int64_t, int64_t>(); }

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

KeyFormat::KeyFormat(QuernDataType type, bool is_reversed, bool nan_is_greatest)
    : type(type), element_bytes(sdk::ElementBytes(type)) {
  const int64_t highest = element_bytes == 8 ? INT64_MAX : INT32_MAX, lowest = -highest - 1;
  nan_key = nan_is_greatest ? highest : lowest;
  if (type == QUERN_FLOAT16) infinity = 0x7C00;
  if (type == QUERN_BFLOAT16) infinity = 0x7F80;
  if (type == QUERN_FLOAT32) infinity = 0x7F800000;
  if (type == QUERN_FLOAT64) infinity = 0x7FF0000000000000;
  if (type == QUERN_UINT32 || type == QUERN_UINT64) flip = lowest;
  if (is_reversed) flip = ~flip;
}

HWY_EXPORT(NarrowKeyRoutines);
template <>
KeyRoutines<int32_t> KeyRoutines<int32_t>::For(const KeyFormat& format) {
  return HWY_DYNAMIC_DISPATCH(NarrowKeyRoutines)(format);
}

HWY_EXPORT(WideKeyRoutines);
template <>
KeyRoutines<int64_t> KeyRoutines<int64_t>::For(const KeyFormat& /*format*/) {
  return HWY_DYNAMIC_DISPATCH(WideKeyRoutines)();
}

}  // namespace quern::cpu
#endif
