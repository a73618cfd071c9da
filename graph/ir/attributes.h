#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/ir/tensor_type.h"

namespace quern {

using Floats = std::vector<double>;
// A single number is a list of one.
using AttributeValue = std::variant<Dims, Floats, std::string>;

// A node's settings, sorted by name. Once a graph holds the node, every attribute that its
// operator declares is present with the declared type, so the getters cannot fail.
class Attributes : public std::map<std::string, AttributeValue, std::less<>> {
 public:
  using map::map;

  const Dims& Ints(std::string_view name) const { return std::get<Dims>(find(name)->second); }
  int64_t Int(std::string_view name) const { return Ints(name).front(); }
  const Floats& FloatList(std::string_view name) const {
    return std::get<Floats>(find(name)->second);
  }
  double Float(std::string_view name) const { return FloatList(name).front(); }
  const std::string& Text(std::string_view name) const {
    return std::get<std::string>(find(name)->second);
  }

  // "groups=1 strides=2,2". Loses nothing, so it can serve as a key.
  std::string ToString() const;
};

}  // namespace quern
