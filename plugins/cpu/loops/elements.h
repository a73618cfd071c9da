// A C++ type for each of the ABI's.
#pragma once

#include <cstdint>

#include "plugins/abi/plugin.h"

// Every loop here reads an element before it writes that same one, and touches no other.
#if defined(__clang__)
#define QUERN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define QUERN_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace quern::cpu {

// Any byte but 0 is true.
enum class BoolByte : uint8_t {};
enum class Float16Bits : uint16_t {};
enum class Bfloat16Bits : uint16_t {};

// Returns visit(T()).
template <typename Visit>
auto WithElementType(QuernDataType type, Visit visit) {
  // NOLINTBEGIN(bugprone-branch-clone): they differ in their types.
  switch (type) {
    case QUERN_BOOL:
      return visit(BoolByte());
    case QUERN_INT8:
      return visit(int8_t());
    case QUERN_UINT8:
      return visit(uint8_t());
    case QUERN_INT16:
      return visit(int16_t());
    case QUERN_UINT16:
      return visit(uint16_t());
    case QUERN_INT32:
      return visit(int32_t());
    case QUERN_UINT32:
      return visit(uint32_t());
    case QUERN_INT64:
      return visit(int64_t());
    case QUERN_UINT64:
      return visit(uint64_t());
    case QUERN_FLOAT16:
      return visit(Float16Bits());
    case QUERN_BFLOAT16:
      return visit(Bfloat16Bits());
    case QUERN_FLOAT32:
      return visit(float());
    case QUERN_FLOAT64:
      return visit(double());
    default:
      return decltype(visit(float()))();
  }
  // NOLINTEND(bugprone-branch-clone)
}

}  // namespace quern::cpu
