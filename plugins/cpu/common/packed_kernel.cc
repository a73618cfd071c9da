#include "plugins/cpu/common/packed_kernel.h"

#include <utility>

#include "plugins/cpu/common/cost.h"

namespace quern::cpu {

void PackedKernel::Run(const Call& call) const {
  auto* packed = static_cast<std::byte*>(call.packed());
  if (workspace_offset_ >= 0) {
    packed = call.workspace() + workspace_offset_;
    PackInto(call, packed);
  }
  Compute(call, packed, call.workspace());
}

void PackedKernel::Declare(Candidate& candidate, const Problem& problem, int64_t input,
                           int64_t bytes, std::string packing) {
  if (problem.tensors[input].constant) {
    candidate.packed_bytes = bytes;
    candidate.packed_inputs = uint64_t{1} << input;
    candidate.packing = std::move(packing);
    return;
  }
  const int64_t offset = RoundUp(candidate.workspace_bytes, QUERN_ALIGNMENT);
  candidate.workspace_bytes = offset + bytes;
  candidate.estimated_seconds += Seconds(Product(bytes, 0.5), problem.workers, problem.workers);
  candidate.create = [create = std::move(candidate.create), offset] {
    std::unique_ptr<sdk::Kernel> kernel = create();
    static_cast<PackedKernel&>(*kernel).workspace_offset_ = offset;
    return kernel;
  };
}

}  // namespace quern::cpu
