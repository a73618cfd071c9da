#pragma once

#include <span>

#include "server/engine/device/memory.h"

namespace quern {

MemoryBudget::Source HostMemory();

void EvictFromCaches(std::span<std::byte> memory);

}  // namespace quern
