#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/abi/plugin.h"

namespace quern {

struct Backend;

// A QuernCandidate that the host can keep.
struct Candidate {
  const Backend* backend = nullptr;
  // "plugin/name", which caches, pins and profiles use.
  std::string id;
  QuernCategory category = QUERN_CATEGORY_DIRECT;
  uint32_t attributes = 0;
  std::string unusable_reason;
  double estimated_seconds = 0;
  int64_t workspace_bytes = 0;
  int64_t packed_bytes = 0;
  uint64_t packed_inputs = 0;
  std::string packing;
  uint64_t overwritable_inputs = 0;
  // Some of QUERN_CANDIDATE_*.
  uint32_t flags = 0;

  std::string_view plugin_name() const { return std::string_view(id).substr(0, id.find('/')); }
  std::string_view name() const { return std::string_view(id).substr(id.find('/') + 1); }
  bool usable() const { return unusable_reason.empty(); }
  bool Is(uint32_t attribute) const { return (attributes & attribute) != 0; }
  bool naive() const { return Is(QUERN_ALGORITHM_NAIVE); }
  bool is_reference() const { return usable() && naive(); }
  // The most that one of its float32 products may be off by, as a share of it, or 0 for no more
  // than float32 is.
  double ProductError() const {
    return Is(QUERN_ALGORITHM_BFLOAT16)            ? 0x1p-6
           : Is(QUERN_ALGORITHM_REDUCED_PRECISION) ? 0x1p-9
                                                   : 0;
  }
  bool Packs(size_t input) const { return input < 64 && (packed_inputs >> input & 1) != 0; }
};

std::string_view CategoryName(QuernCategory category);
std::vector<std::string_view> AttributeNames(uint32_t attributes);

// Some attributes and some categories.
struct Kinds {
  bool HasCategory(QuernCategory category) const;

  uint32_t attributes = 0;
  // Bit i is set for the category with that number.
  uint32_t categories = 0;
};

// Both take names with commas between them, in either case.
absl::StatusOr<uint32_t> ParseAttributes(std::string_view names);
absl::StatusOr<Kinds> ParseKinds(std::string_view names);

}  // namespace quern
