#pragma once

#include <span>

#include "server/engine/device/memory.h"

namespace quern {

MemoryBudget::Source HostMemory();

// For a block from the heap that is about to be filled. The C library may have given its pages back
// to the system, and huge pages are far quicker to get again: a kernel that writes 25 MB took 7 ms
// with pages that were there, and 13 ms with small ones that were not, on Zen 3.
void PreferHugePages(std::span<char> block);

void EvictFromCaches(std::span<std::byte> memory);

}  // namespace quern
