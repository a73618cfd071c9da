#pragma once

#include <string>

#include "plugins/cpu/algorithms.h"

namespace quern::cpu {

// A kernel that wants one input rearranged. That happens once if the input is constant, and
// otherwise at the start of every run, into the workspace.
class PackedKernel : public sdk::Kernel {
 public:
  void Pack(const Call& call) const final {
    PackInto(call, static_cast<std::byte*>(call.packed()));
  }
  void Run(const Call& call) const final;

  // Completes a candidate whose `create` makes a PackedKernel, and whose workspace_bytes is what
  // Compute needs. `packing` must cover everything but the input's own shape and strides.
  static void Declare(Candidate& candidate, const Problem& problem, int64_t input, int64_t bytes,
                      std::string packing);

 private:
  virtual void PackInto(const Call& call, std::byte* packed) const = 0;
  virtual void Compute(const Call& call, std::byte* packed, std::byte* workspace) const = 0;

  // Where in the workspace each run packs to, or -1 if the host holds the packed input.
  int64_t workspace_offset_ = -1;
};

}  // namespace quern::cpu
