// Highway compiles it once for each instruction set.
#if defined(QUERN_CPU_ELEMWISE_READER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_ELEMWISE_READER_INL_H_
#undef QUERN_CPU_ELEMWISE_READER_INL_H_
#else
#define QUERN_CPU_ELEMWISE_READER_INL_H_
#endif

#include <type_traits>

#include "plugins/cpu/common/vector-inl.h"
#include "plugins/cpu/elemwise/rows.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

// Reads one row of an operand as floats. One that repeats a value is read from a vector of copies,
// so that the loop has no branch.
template <typename T>
class Reader {
 public:
  HWY_INLINE Reader(const Rows& rows, int64_t row, T* copies)
      : first_(reinterpret_cast<const T*>(rows.At(row, 0).data)),
        mask_(rows.element_bytes == 0 ? 0 : -1) {
    if (mask_ != 0) return;
    Whole().Store(hn::Set(hn::Rebind<T, Floats>(), *first_), copies);
    first_ = copies;
  }

  HWY_INLINE auto Stored(auto access, int64_t offset) const {
    return access.Load(first_ + (offset & mask_));
  }
  HWY_INLINE Vector Load(auto access, int64_t offset) const {
    const auto stored = Stored(access, offset);
    if constexpr (std::is_same_v<T, float>) {
      return stored;
    } else if constexpr (sizeof(T) == 1) {
      return hn::ConvertTo(Floats(), hn::PromoteTo(WordLanes(), stored));
    } else {
      return hn::ConvertTo(Floats(), stored);
    }
  }

 private:
  const T* first_;
  int64_t mask_;
};

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
