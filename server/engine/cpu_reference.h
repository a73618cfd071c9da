// Computes on the CPU a problem that was scheduled for another device.
#pragma once

#include <vector>

#include "server/engine/device/cpu.h"
#include "server/engine/host_tensor.h"

namespace quern {

// The result has the layout of the problem's output. That of a float16 product is float32. It fails
// with UNIMPLEMENTED if the CPU lacks an operator, and as a request would if it rejects the data.
absl::StatusOr<HostTensor> ComputeOnCpu(Cpu& cpu, Priority priority, Problem problem,
                                        std::vector<HostTensor> inputs);

}  // namespace quern
