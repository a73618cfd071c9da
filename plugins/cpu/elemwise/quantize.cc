#include "plugins/cpu/elemwise/quantize.h"

#include <algorithm>
#include <span>
#include <utility>

#include "plugins/sdk/conversion.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/elemwise/quantize.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/elemwise/reader-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

using Formula = Requantization::Formula;
using Bytes = hn::Repartition<uint8_t, Floats>;

// An int8 is handled as the uint8 that is 128 more.
uint8_t FlipOf(const Requantization::Code& code) { return code.type == QUERN_INT8 ? 0x80 : 0; }

class Quantizer {
 public:
  HWY_INLINE explicit Quantizer(const Requantization& r)
      : scale_(r.result.scale),
        // Division keeps the order of numbers. Past these bounds every type saturates.
        bounds_{std::clamp(r.clamp.low / scale_, -512.0F, 512.0F),
                std::clamp(r.clamp.high / scale_, -512.0F, 512.0F)},
        flip_(FlipOf(r.result)),
        zero_point_(static_cast<int16_t>(static_cast<int>(r.result.zero_point) + flip_)),
        tie_breaker_(static_cast<int32_t>(sdk::TieBreaker(r.ties_away))) {}

  // real(access, offset) gives the numbers of a row.
  template <typename Real>
  HWY_INLINE void Row(Real real, int64_t count, uint8_t* output) const {
    const auto halves = [&](int64_t at) HWY_ATTR {
      const Words first = Steps(real(Whole(), at)), second = Steps(real(Whole(), at + kLanes));
      return hn::SaturatedAdd(hn::OrderedDemote2To(HalfLanes(), first, second),
                              hn::Set(HalfLanes(), zero_point_));
    };
    int64_t done = 0;
    for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
      const auto bytes = hn::OrderedDemote2To(Bytes(), halves(done), halves(done + 2 * kLanes));
      hn::StoreU(hn::Xor(bytes, hn::Set(Bytes(), flip_)), Bytes(), output + done);
    }
    const hn::Rebind<uint8_t, Floats> few;
    ForEachVector(count - done, [&](auto access, int64_t offset) HWY_ATTR {
      const Words stored =
          hn::Add(Steps(real(access, done + offset)), hn::Set(WordLanes(), zero_point_));
      access.Store(hn::Xor(hn::DemoteTo(few, stored), hn::Set(few, flip_)), output + done + offset);
    });
  }

 private:
  // NaN gives the lowest byte. On x86 it converts to the lowest integer by itself.
  HWY_INLINE Words Steps(Vector real) const {
    Vector units = Clamped(hn::Div(real, Splat(scale_)), bounds_);
    if (!HWY_ARCH_X86) units = hn::IfThenElse(hn::IsNaN(units), Splat(-512), units);
    units = hn::Or(units, hn::BitCast(Floats(), hn::Set(WordLanes(), tie_breaker_)));
    return hn::NearestIntInRange(WordLanes(), units);
  }

  float scale_;
  sdk::Clamp bounds_;
  uint8_t flip_;
  int16_t zero_point_;
  int32_t tie_breaker_;
};

class ByteReader {
 public:
  HWY_INLINE ByteReader(const Rows& rows, int64_t row, const Requantization::Code& code,
                        uint8_t* copies)
      : reader_(rows, row, copies),
        flip_(FlipOf(code)),
        scale_(code.scale),
        zero_point_(code.zero_point + static_cast<float>(flip_)) {}

  HWY_INLINE Vector Load(auto access, int64_t offset) const {
    const Words stored = hn::Xor(hn::PromoteTo(WordLanes(), reader_.Stored(access, offset)),
                                 hn::Set(WordLanes(), flip_));
    return hn::Mul(hn::Sub(hn::ConvertTo(Floats(), stored), Splat(zero_point_)), Splat(scale_));
  }

 private:
  Reader<uint8_t> reader_;
  int32_t flip_;
  float scale_, zero_point_;
};

template <Formula kFormula>
HWY_FLATTEN void Quantize(const ElemwiseBlock& shared) {
  // Vector stores may alias anything, so whatever is read after them must be a local.
  const ElemwiseBlock block = shared;
  const Requantization r = *block.requantization;
  const Quantizer quantizer(r);
  const std::array<Rows, 4>& inputs = block.inputs;
  int64_t rows = block.rows, count = block.count;
  const auto is_seamless = [&](const Rows& operand) {
    return operand.row_bytes == count * operand.element_bytes;
  };
  constexpr int kArity = kFormula == Formula::kPlain ? 1 : kFormula == Formula::kScaledSums ? 3 : 2;
  if (is_seamless(block.output) &&
      std::ranges::all_of(std::span(inputs).first(kArity), is_seamless))
    count *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) {
    auto* output = reinterpret_cast<uint8_t*>(block.output.At(row, 0).data);
    if constexpr (kFormula == Formula::kPlain) {
      float copies[kLanes];
      const Reader<float> x(inputs[0], row, copies);
      quantizer.Row([&](auto access, int64_t i) HWY_ATTR { return x.Load(access, i); }, count,
                    output);
    } else if constexpr (kFormula == Formula::kScaledSums) {
      int32_t sum_copies[kLanes];
      float copies[2][kLanes];
      const Reader<int32_t> x(inputs[0], row, sum_copies);
      const Reader<float> y(inputs[1], row, copies[0]), z(inputs[2], row, copies[1]);
      const auto real = [&](auto access, int64_t i) HWY_ATTR {
        return hn::Add(hn::Mul(x.Load(access, i), y.Load(access, i)), z.Load(access, i));
      };
      quantizer.Row(real, count, output);
    } else {
      uint8_t copies[2][kLanes];
      const ByteReader x(inputs[0], row, r.left, copies[0]), y(inputs[1], row, r.right, copies[1]);
      const auto real = [&](auto access, int64_t i) HWY_ATTR {
        return kFormula == Formula::kSum ? hn::Add(x.Load(access, i), y.Load(access, i))
                                         : hn::Mul(x.Load(access, i), y.Load(access, i));
      };
      quantizer.Row(real, count, output);
    }
  }
}

}  // namespace

ElemwiseFunction FindQuantization(Formula formula) {
  if (formula == Formula::kPlain) return Quantize<Formula::kPlain>;
  if (formula == Formula::kScaledSums) return Quantize<Formula::kScaledSums>;
  return formula == Formula::kSum ? Quantize<Formula::kSum> : Quantize<Formula::kProduct>;
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindQuantization);
ElemwiseFunction FindQuantization(Requantization::Formula formula) {
  return HWY_DYNAMIC_DISPATCH(FindQuantization)(formula);
}

}  // namespace quern::cpu
#endif
