#pragma once

#include <string>
#include <string_view>

#include "graph/ir/tensor.h"
#include "server/engine/device/cpu.h"

namespace quern {

// 32 bytes.
std::string Sha256(std::string_view bytes);

// Names a tensor's bytes. Models from different people share weights by this name, so nobody must
// be able to make other bytes that have it. It is worked out once, on all of the CPU's threads.
const std::string& ContentDigest(const Tensor& tensor, Cpu& cpu, Priority priority);

}  // namespace quern
