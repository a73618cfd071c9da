#include "graph/ir/tensor_type.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace quern {

std::string ToString(std::span<const int64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ","), "]");
}

bool IsStatic(std::span<const int64_t> shape) { return std::ranges::count(shape, kOpen) == 0; }

int64_t ElementCount(std::span<const int64_t> shape) {
  if (!IsStatic(shape)) return kOpen;
  int64_t count = 1;
  for (int64_t extent : shape) count *= extent;
  return count;
}

absl::Status CheckShape(std::span<const int64_t> shape) {
  if (std::ssize(shape) > kMaxRank) {
    return InvalidArgument("rank ", shape.size(), " exceeds the limit of ", kMaxRank);
  }
  // Empty tensors are bounded too, because their strides multiply the other extents.
  int64_t span = 1;
  for (int64_t extent : shape) {
    if (extent < kOpen) return InvalidArgument("shape ", ToString(shape), " has a negative extent");
    if (extent > kMaxExtent || std::max<int64_t>(extent, 1) > kMaxElements / span) {
      return InvalidArgument("shape ", ToString(shape), " is too large: the limits are ",
                             kMaxExtent, " an axis and ", kMaxElements, " elements");
    }
    span *= std::max<int64_t>(extent, 1);
  }
  return absl::OkStatus();
}

bool Compatible(int64_t a, int64_t b) { return a == b || a == kOpen || b == kOpen; }

bool Compatible(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return Compatible(x, y); });
}

absl::StatusOr<Dims> BroadcastShapes(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return BroadcastShapes(b, a);
  Dims result = a;
  const size_t skipped = a.size() - b.size();
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& extent = result[skipped + i];
    if (b[i] == 1) continue;
    if (extent == 1 || extent == kOpen) {
      extent = b[i];
    } else if (!Compatible(extent, b[i])) {
      return InvalidArgument("shapes ", ToString(a), " and ", ToString(b), " do not broadcast");
    }
  }
  return result;
}

absl::StatusOr<int64_t> ResolveAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    return InvalidArgument("axis ", axis, " is out of range for rank ", rank);
  }
  return axis < 0 ? axis + rank : axis;
}

absl::StatusOr<Dims> ResolveAxes(const Dims& axes, int64_t rank) {
  Dims resolved;
  for (int64_t axis : axes) {
    ABSL_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, rank));
    if (std::ranges::count(resolved, axis) != 0) {
      return InvalidArgument("axes ", ToString(axes), " name axis ", axis, " twice");
    }
    resolved.push_back(axis);
  }
  return resolved;
}

}  // namespace quern
