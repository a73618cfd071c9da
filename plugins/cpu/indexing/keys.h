// A key is a signed integer that ranks as an element does. Searches turn elements into keys, and so
// are written once for all types. Elements of eight bytes have int64 keys, and the others int32.
#pragma once

#include "plugins/sdk/problem.h"

namespace quern::cpu {

// An array of keys has room for a multiple of this many.
inline constexpr int64_t kKeyGroup = 64;

// A float's key is its magnitude's bits with its sign, so both zeros have the same one.
struct KeyFormat {
  // Larger elements have larger keys, unless `is_reversed`.
  KeyFormat(QuernDataType type, bool is_reversed, bool nan_is_greatest);

  QuernDataType type;
  int64_t element_bytes;
  // The bits of a float's infinity, or 0 for any other type.
  int64_t infinity = 0;
  // These bits of each key are inverted.
  int64_t flip = 0;
  int64_t nan_key;
};

template <typename Key>
struct KeyRoutines {
  static KeyRoutines For(const KeyFormat& format);

  // From base[first], base[first + stride] and so on.
  void (*convert)(const KeyFormat& format, const void* base, int64_t first, int64_t stride,
                  int64_t count, Key* keys);
  // The position of the greatest of at least one key.
  int64_t (*find_greatest)(const Key* keys, int64_t count, bool last_wins);
  // Wherever a key beats its `greatest`, it takes that one's place, and `position` is noted.
  void (*keep_greater)(const Key* keys, int64_t count, Key position, bool last_wins, Key* greatest,
                       Key* positions);
  // The greatest key in each column of a matrix whose width is a multiple of 16.
  void (*column_maxima)(const Key* keys, int64_t rows, int64_t columns, Key* maxima);
  // Sets a bit for each key that is in [low, high], or else for each that is not. Returns how many.
  int64_t (*mark)(const Key* keys, int64_t count, Key low, Key high, bool outside, uint64_t* marks);
};
template <>
KeyRoutines<int32_t> KeyRoutines<int32_t>::For(const KeyFormat& format);
template <>
KeyRoutines<int64_t> KeyRoutines<int64_t>::For(const KeyFormat& format);

// Calls body(position) for each mark among `count` keys, in order.
template <typename Body>
void ForEachMark(const uint64_t* marks, int64_t count, Body body) {
  for (int64_t first = 0; first < count; first += kKeyGroup) {
    for (uint64_t word = marks[first / kKeyGroup]; word != 0; word &= word - 1)
      body(first + __builtin_ctzll(word));
  }
}

}  // namespace quern::cpu
