#pragma once

#include <cstdint>

namespace quern::cpu {

// In place of memcpy, which takes to `rep movsb` for a few KiB and more. On Zen 3, that ran at a
// quarter of this speed whenever the two addresses were at about the same place in their pages.
void CopyBytes(void* to, const void* from, int64_t bytes);

// Writes `count` copies of an element of 1, 2, 4 or 8 bytes.
void FillElements(void* to, const void* element, int64_t element_bytes, int64_t count);

}  // namespace quern::cpu
