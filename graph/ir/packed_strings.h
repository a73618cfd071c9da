// Strings as they travel outside a run, in the protocol's raw form: each has its length in four
// little-endian bytes, and then its bytes.
#pragma once

#include <string>
#include <string_view>

#include "graph/ir/tensor_type.h"

namespace quern {

inline constexpr int64_t kStringPrefixBytes = 4;

void AppendPacked(std::string_view element, std::string& packed);
// Fails unless it holds exactly the elements of a tensor of this type, which may be any.
absl::Status CheckPacked(const TensorType& type, std::string_view packed);

// These two are for data that has passed that check.
std::string_view ConsumePacked(std::string_view& packed);
// All that a tensor of any type takes, from where it begins.
std::string_view PackedData(const TensorType& type, const void* data);

}  // namespace quern
