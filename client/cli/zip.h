// Reads ZIP archives, which is what NumPy's .npz files are.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace quern::cli {

// It points into the archive's content.
struct ZipMember {
  std::string_view name, stored;
  bool deflated;
  // What the archive claims of the unpacked content.
  uint64_t bytes;
  uint32_t checksum;
};

bool LooksLikeZip(std::string_view content);
// Takes stored and deflated members, with or without the zip64 extensions.
absl::StatusOr<std::vector<ZipMember>> ListZip(std::string_view content);
// Checks the size and the checksum. Memory grows with the real content, not with the claim.
absl::StatusOr<std::string> Unzip(const ZipMember& member);

}  // namespace quern::cli
