// Plants faults in kernels. The file `wrong` holds "KERNEL FAULT [BYTES]".
//
// KERNEL is part of the name of a kernel's struct, or "library" for cuDNN and cuBLASLt. With BYTES,
// it goes wrong only if it changes at least that many. FAULT is one of:
//
//   skew      each float32 that it writes is 0.2% too large
//   flip      the last byte that it writes has a wrong bit
//   skip      it leaves the last four bytes unwritten
//   overrun   it also changes the four bytes after those
#pragma once

#include <functional>
#include <string_view>

#include "test/emulated_gpu/memory.h"

namespace quern::emulation {

// All of the memory must be open.
void RunWithAnyFault(std::string_view name, const Memory::Access& memory,
                     const std::function<void()>& kernel);

}  // namespace quern::emulation
