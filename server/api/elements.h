// Single elements of tensors, for the forms of the protocol that spell them out.
#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "graph/ir/data_type.h"

namespace quern::api {

using Element = std::variant<bool, int64_t, uint64_t, double>;

// Neither is for strings.
Element ElementAt(DataType type, std::string_view data, size_t index);
// Returns false if the type cannot hold it. Floats are rounded.
bool AppendElement(DataType type, Element element, std::string& data);

}  // namespace quern::api
