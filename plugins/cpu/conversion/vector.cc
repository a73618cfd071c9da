// Between float32 and the types that images and quantized tensors have.
#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/strided_loop.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/conversion/vector.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

using Ints = hn::RebindToSigned<Floats>;
using RowFunction = void (*)(const void* from, void* to, int64_t count, float scale,
                             int32_t zero_point);

template <typename T>
void Dequantize(const void* from, void* to, int64_t count, float scale, int32_t zero_point) {
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    const auto stored =
        hn::LoadN(hn::Rebind<T, Floats>(), static_cast<const T*>(from) + offset, count - offset);
    hn::Vec<Ints> wide;
    if constexpr (sizeof(T) == 1) {
      wide = hn::PromoteTo(Ints(), stored);
    } else {
      wide = stored;
    }
    const Vector units = hn::ConvertTo(Floats(), hn::Sub(wide, hn::Set(Ints(), zero_point)));
    access.Store(hn::Mul(units, Splat(scale)), static_cast<float*>(to) + offset);
  });
}

template <typename T>
void Quantize(const void* from, void* to, int64_t count, float scale, int32_t zero_point) {
  const hn::Rebind<T, Floats> bytes;
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    const Vector units =
        hn::Div(access.Load(static_cast<const float*>(from) + offset), Splat(scale));
    // NaN gives the lower bound, and narrowing saturates.
    const Vector bounded =
        hn::IfThenElse(hn::Gt(units, Splat(-512)), hn::Min(units, Splat(512)), Splat(-512));
    const auto stored =
        hn::DemoteTo(bytes, hn::Add(hn::NearestInt(bounded), hn::Set(Ints(), zero_point)));
    hn::StoreN(stored, bytes, static_cast<T*>(to) + offset, count - offset);
  });
}

RowFunction FindConversion(const sdk::Tensor& from, const sdk::Tensor& to) {
  if (to.data_type == QUERN_FLOAT32) {
    if (from.data_type == QUERN_INT8) return Dequantize<int8_t>;
    if (from.data_type == QUERN_UINT8) return Dequantize<uint8_t>;
    if (from.data_type == QUERN_INT32) return Dequantize<int32_t>;
  } else if (from.data_type == QUERN_FLOAT32 && to.quantized()) {
    if (to.data_type == QUERN_INT8) return Quantize<int8_t>;
    if (to.data_type == QUERN_UINT8) return Quantize<uint8_t>;
  }
  return nullptr;
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindConversion);

namespace {

using RowFunction = HWY_STATIC_DISPATCH(RowFunction);

class Kernel : public sdk::Kernel {
 public:
  Kernel(const Problem& problem, RowFunction convert)
      : loop_(sdk::StridedLoop::OverOutputAndInputs(problem)),
        from_(problem.tensors[0]),
        to_(problem.output()),
        convert_(convert) {}

  void Run(const Call& call) const override {
    const sdk::Tensor& integers = from_.is_float() ? to_ : from_;
    const int64_t from_bytes = sdk::ElementBytes(from_.data_type),
                  to_bytes = sdk::ElementBytes(to_.data_type);
    loop_.ParallelRows(call, [&](const sdk::StridedLoop::Offsets& at, int64_t count) {
      convert_(call.tensor<char>(0) + at[1] * from_bytes, call.tensor<char>(1) + at[0] * to_bytes,
               count, integers.quantized() ? integers.scale : 1, integers.zero_point);
    });
  }

 private:
  const sdk::StridedLoop loop_;
  const sdk::Tensor from_, to_;
  const RowFunction convert_;
};

}  // namespace

void VectorTypeCvt(const Problem& problem, Candidates& candidates) {
  if (problem.Single("TypeCvt", {"scale", "to", "zero_point"}) == nullptr) return;
  const RowFunction convert =
      HWY_DYNAMIC_DISPATCH(FindConversion)(problem.tensors[0], problem.output());
  if (convert == nullptr) return;
  const sdk::StridedLoop::Axis row = sdk::StridedLoop::OverOutputAndInputs(problem).row();
  const bool in_step = row.extent == 1 || (row.strides[0] == 1 && row.strides[1] == 1);
  candidates.push_back(
      {.name = "vector",
       .unusable_reason = in_step ? "" : "needs operands with the same innermost axis",
       .overwritable_inputs = 1,
       .create = sdk::Factory<Kernel>(problem, convert)});
}

}  // namespace quern::cpu
#endif
