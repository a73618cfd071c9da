#pragma once

namespace quern {

inline constexpr char kVersion[] = "0.1.0";

}  // namespace quern
