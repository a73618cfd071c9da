#pragma once

#include "plugins/cuda/common/candidate.h"
#include "plugins/cuda/copy/strided_copy.h"

namespace quern::cuda {

// A filter made dense, aligned and a cross-correlation's. A constant is packed once. Any other is
// copied to the start of the workspace in each run. One that is like that already stays where it
// is.
class ArrangedFilter {
 public:
  enum class Order {
    // For each sample, [K, R, S, C].
    kChannelsLast,
    // [K, C, R, S].
    kChannelsFirst,
    // [R, S, K], for one input channel.
    kTapsFirst,
  };

  ArrangedFilter(const Problem& problem, const sdk::Convolution& convolution, Order order);

  // A multiple of the workspace's alignment.
  int64_t workspace_bytes() const { return copy_ && !constant_ ? bytes_ : 0; }
  // Adds to its workspace.
  void Declare(Candidate& candidate) const;
  void DeclarePacking(Candidate& candidate) const;
  Launches Packer() const;
  const void* Get(const Call& call) const;

 private:
  void CopyTo(const Call& call, void* target) const;

  int64_t index_, bytes_, first_byte_;
  bool constant_;
  std::string packing_;
  std::optional<StridedCopy> copy_;
};

}  // namespace quern::cuda
