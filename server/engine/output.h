#pragma once

#include <span>
#include <string>

#include "graph/ir/tensor_type.h"
#include "server/engine/growing_tensor.h"

namespace quern {

// A dense result, counted against the memory limit while it lives.
struct Output {
  // It leaves the data unset: zeroing a large output takes as long as many a kernel does.
  absl::Status Allocate(MemoryBudget& memory, std::string_view name);
  // The same for any number of bytes, as packed strings need.
  absl::Status Allocate(int64_t bytes, MemoryBudget& memory, std::string_view name);
  void Zero();

  // As they lie in memory, which for a growing tensor may be an accelerator's.
  std::string_view bytes() const;
  // `to` has room for bytes().
  absl::Status CopyRowMajor(char* to) const;
  // One that has its own `data`.
  absl::StatusOr<Output> Copy(MemoryBudget& memory, std::string_view name) const;

  TensorType type;
  // Row-major.
  std::string data;
  Reservation reservation;
  // In place of those two, for a result that extends a sequence's state.
  std::shared_ptr<const GrowingTensor> growing;
};

}  // namespace quern
