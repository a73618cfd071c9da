#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "graph/ir/tensor.h"
#include "server/engine/device/memory.h"
#include "server/engine/system/files.h"

namespace quern {

// Keeps the original weights of one load in a nameless file, from which they are mapped. Kernels
// mostly read packed copies, so the originals then take no memory. The file is the daemon's own,
// and nothing that happens to a model's files can reach it. Its tensors may outlive this object.
class WeightFile {
 public:
  // Smaller tensors stay in memory.
  static constexpr int64_t kMinBytes = 64 << 10;

  // With no folder, the file is among the temporary ones. What cannot be written there stays in
  // memory, and counts against `memory` for as long as this object lives.
  WeightFile(std::filesystem::path folder, MemoryBudget& memory)
      : folder_(std::move(folder)), memory_(memory) {}

  // Takes that many bytes from `next`, which gives at most as many as it is asked for.
  using Next = std::function<absl::StatusOr<std::string_view>(int64_t most)>;
  absl::StatusOr<Tensor::Bytes> Take(int64_t bytes, const Next& next);
  // An equal tensor, in the file if it is large and that works.
  Tensor Keep(Tensor tensor);

 private:
  class Window;
  class Extent;

  absl::Status MakeRoom(int64_t bytes);
  // Logs the first failure, after which nothing more is written.
  bool Succeeded(const absl::Status& status);
  Tensor::Bytes Claim(int64_t bytes);

  std::filesystem::path folder_;
  MemoryBudget& memory_;
  std::vector<Reservation> reservations_;
  std::optional<File> file_;
  bool has_failed_ = false;
  // The part of the file that is being filled, and where the next tensor goes.
  std::shared_ptr<const Window> window_;
  int64_t end_ = 0;
};

}  // namespace quern
