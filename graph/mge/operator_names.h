// The two containers name operators in different ways. Quern uses the names of version 1.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace quern::mge {

inline constexpr std::string_view kInputOperator = "Host2DeviceCopy", kUpdateOperator = "AddUpdate";

// For version 1, which holds only a hash. It gives that in hexadecimal if it knows no name for it.
std::string NameOfOperatorId(uint64_t id);
// For version 2.
std::string RegisteredName(std::string_view type);

}  // namespace quern::mge
