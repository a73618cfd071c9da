#pragma once

#include <span>
#include <string>
#include <variant>

#include "graph/ir/attributes.h"
#include "graph/ir/layout.h"

namespace quern {

// Builds the key of a hash table from numbers and lists. It is far quicker to make than text.
class ByteKey {
 public:
  ByteKey() { bytes_.reserve(kUsualBytes); }

  template <typename... Numbers>
  ByteKey& Add(Numbers... numbers) {
    (bytes_.append(reinterpret_cast<const char*>(&numbers), sizeof(Numbers)), ...);
    return *this;
  }
  template <typename List>
  ByteKey& AddList(const List& list) {
    Add(list.size());
    bytes_.append(reinterpret_cast<const char*>(list.data()), std::span(list).size_bytes());
    return *this;
  }
  ByteKey& AddType(DataType type) { return Add(type.storage(), type.scale(), type.zero_point()); }
  ByteKey& AddLayout(const Layout& layout) {
    return AddList(layout.shape()).AddList(layout.strides()).Add(layout.offset());
  }
  // Their names are left out, since all the nodes of one operator have the same.
  ByteKey& AddAttributes(const Attributes& attributes) {
    for (const auto& [name, value] : attributes)
      std::visit([&](const auto& list) { AddList(list); }, value);
    return *this;
  }

  std::string Take() { return std::move(bytes_); }

 private:
  static constexpr size_t kUsualBytes = 256;

  std::string bytes_;
};

}  // namespace quern
