#pragma once

#include <memory>

#include "graph/ir/layout.h"
#include "server/engine/device/memory.h"

namespace quern {

// A kernel's operand in the host's memory, with any layout. Offsets count elements from its first,
// and may be negative. Copies share the memory.
class HostTensor {
 public:
  // The offsets that a layout reaches, gaps included.
  struct Range {
    static Range Of(const Layout& layout);

    int64_t begin = 0, end = 0;
  };

  // Uninitialized.
  static absl::StatusOr<HostTensor> Allocate(MemoryBudget& memory, DataType type, Layout layout);
  // Borrows the memory.
  HostTensor(DataType type, Layout layout, const void* first);

  DataType type() const { return type_; }
  const Layout& layout() const { return layout_; }
  Range range() const { return Range::Of(layout_); }
  std::byte* Address(int64_t offset = 0) const { return first_ + offset * element_bytes_; }

  // A quantized element is its stored integer.
  double Get(int64_t offset) const;
  // An integer must fit the type.
  void Set(int64_t offset, double value) const;

  // Calls visit(offset) for each element, in row-major order.
  template <typename Visit>
  void ForEachOffset(Visit&& visit, size_t axis = 0, int64_t offset = 0) const {
    if (axis == layout_.shape().size()) return visit(offset);
    for (int64_t i = 0; i < layout_.shape()[axis]; ++i)
      ForEachOffset(visit, axis + 1, offset + i * layout_.strides()[axis]);
  }

 private:
  DataType type_;
  int64_t element_bytes_;
  Layout layout_;
  std::byte* first_;
  std::shared_ptr<const Allocation> memory_;
};

}  // namespace quern
