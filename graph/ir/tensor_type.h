#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/data_type.h"
#include "graph/ir/errors.h"

namespace quern {

// Extents, strides or axes.
using Dims = std::vector<int64_t>;

// An extent that is not known until a request supplies the input shapes.
inline constexpr int64_t kOpen = -1;

inline constexpr int64_t kMaxRank = 8;
// With these bounds, the product of any two extents and any tensor's bytes fit in an int64_t.
inline constexpr int64_t kMaxExtent = (int64_t{1} << 31) - 1;
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

// "[1,3,-1]".
std::string ToString(std::span<const int64_t> dims);
bool IsStatic(std::span<const int64_t> shape);
// kOpen if any extent is. The shape must have passed CheckShape.
int64_t ElementCount(std::span<const int64_t> shape);
// Refuses a shape beyond the bounds above. Open extents pass.
absl::Status CheckShape(std::span<const int64_t> shape);

// Whether the two could be equal once open extents are known.
bool Compatible(int64_t a, int64_t b);
bool Compatible(std::span<const int64_t> a, std::span<const int64_t> b);
// Right-aligned, as in NumPy.
absl::StatusOr<Dims> BroadcastShapes(const Dims& a, const Dims& b);
// Turns an axis that may count from the end into one in [0, rank).
absl::StatusOr<int64_t> ResolveAxis(int64_t axis, int64_t rank);
// The same for distinct axes, keeping their order.
absl::StatusOr<Dims> ResolveAxes(const Dims& axes, int64_t rank);

struct TensorType {
  DataType data_type = DataType::kFloat32;
  Dims shape;

  int64_t rank() const { return std::ssize(shape); }
  int64_t elements() const { return ElementCount(shape); }
  // For static shapes.
  int64_t bytes() const { return elements() * ElementBytes(data_type); }

  bool operator==(const TensorType&) const = default;

  // "float32[1,3]".
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TensorType& type) {
    sink.Append(absl::StrCat(type.data_type, ToString(type.shape)));
  }
};

}  // namespace quern
