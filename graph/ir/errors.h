#pragma once

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace quern {

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// For input that is well formed, but beyond what Quern can do.
template <typename... Parts>
absl::Status Unimplemented(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

inline constexpr std::string_view kNeedsExtentsPayload = "quern/needs_extents";

// For a node whose rank follows from an extent that is still open, so that it must wait for it.
template <typename... Parts>
absl::Status NeedsExtents(const Parts&... parts) {
  absl::Status status = InvalidArgument(parts...);
  status.SetPayload(kNeedsExtentsPayload, absl::Cord());
  return status;
}
inline bool IsNeedForExtents(const absl::Status& status) {
  return status.GetPayload(kNeedsExtentsPayload).has_value();
}

// Whether the graph itself is at fault, and not a limit, a file or a device.
inline bool IsGraphsFault(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsUnimplemented(status);
}

}  // namespace quern
