#include "plugins/cpu/fourier/passes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/fourier/passes.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
struct Complex {
  using Tag = hn::ScalableTag<T>;

  static HWY_INLINE Complex Splat(const T* parts) {
    return {hn::Set(Tag(), parts[0]), hn::Set(Tag(), parts[1])};
  }
  HWY_INLINE Complex Plus(Complex other) const {
    return {hn::Add(real, other.real), hn::Add(imaginary, other.imaginary)};
  }
  HWY_INLINE Complex Minus(Complex other) const {
    return {hn::Sub(real, other.real), hn::Sub(imaginary, other.imaginary)};
  }
  HWY_INLINE Complex Times(Complex other) const {
    return {hn::MulSub(real, other.real, hn::Mul(imaginary, other.imaginary)),
            hn::MulAdd(real, other.imaginary, hn::Mul(imaginary, other.real))};
  }
  HWY_INLINE Complex TimesMinusI() const { return {imaginary, hn::Neg(real)}; }
  HWY_INLINE Complex Conjugate() const { return {real, hn::Neg(imaginary)}; }

  hn::Vec<Tag> real, imaginary;
};

// One vector's worth of the columns of [rows, width].
template <typename T, bool kWhole>
struct Columns {
  using Tag = hn::ScalableTag<T>;

  HWY_INLINE Complex<T> Load(ComplexPlanes<T> from, int64_t row) const {
    const int64_t at = row * width + first;
    if (kWhole) return {hn::LoadU(Tag(), from.real + at), hn::LoadU(Tag(), from.imaginary + at)};
    return {hn::LoadN(Tag(), from.real + at, width - first),
            hn::LoadN(Tag(), from.imaginary + at, width - first)};
  }
  HWY_INLINE void Store(Complex<T> value, ComplexPlanes<T> to, int64_t row) const {
    const int64_t at = row * width + first;
    if (kWhole) {
      hn::StoreU(value.real, Tag(), to.real + at);
      hn::StoreU(value.imaginary, Tag(), to.imaginary + at);
    } else {
      hn::StoreN(value.real, Tag(), to.real + at, width - first);
      hn::StoreN(value.imaginary, Tag(), to.imaginary + at, width - first);
    }
  }

  int64_t first, width;
};

// Calls body(columns, row) for all of [rows, width].
template <typename T, typename Body>
HWY_INLINE void ForEachRow(int64_t rows, int64_t width, Body body) {
  constexpr int64_t kLanes = HWY_LANES(T);
  for (int64_t row = 0; row < rows; ++row) {
    int64_t first = 0;
    for (; first + kLanes <= width; first += kLanes) body(Columns<T, true>{first, width}, row);
    if (first < width) body(Columns<T, false>{first, width}, row);
  }
}

template <typename T>
void Pass(const FourierPass<T> pass) {
  const auto root = [&](int64_t k)
                        HWY_ATTR { return Complex<T>::Splat(pass.roots + 2 * k * pass.root_step); };
  const auto load = [&](auto columns, int64_t group, int64_t j)
                        HWY_ATTR { return columns.Load(pass.from, j * pass.groups + group); };
  // Skipping the factors that are 1 keeps an infinity from becoming NaN there.
  const auto store = [&](Complex<T> sum, auto columns, int64_t group, int64_t k) HWY_ATTR {
    columns.Store(k == 0 || group == 0 ? sum : sum.Times(root(group * k)), pass.to,
                  group * pass.radix + k);
  };
  if (pass.radix == 4) {
    return ForEachRow<T>(pass.groups, pass.width, [&](auto columns, int64_t group) HWY_ATTR {
      const Complex<T> a = load(columns, group, 0), b = load(columns, group, 1),
                       c = load(columns, group, 2), d = load(columns, group, 3);
      const Complex<T> turned = b.Minus(d).TimesMinusI();
      store(a.Plus(c).Plus(b.Plus(d)), columns, group, 0);
      store(a.Minus(c).Plus(turned), columns, group, 1);
      store(a.Plus(c).Minus(b.Plus(d)), columns, group, 2);
      store(a.Minus(c).Minus(turned), columns, group, 3);
    });
  }
  if (pass.radix == 2) {
    return ForEachRow<T>(pass.groups, pass.width, [&](auto columns, int64_t group) HWY_ATTR {
      const Complex<T> a = load(columns, group, 0), b = load(columns, group, 1);
      store(a.Plus(b), columns, group, 0);
      store(a.Minus(b), columns, group, 1);
    });
  }
  // In an odd radix, outputs k and radix - k share their sums with cosines and with sines.
  ForEachRow<T>(pass.groups, pass.width, [&](auto columns, int64_t group) HWY_ATTR {
    const Complex<T> first = load(columns, group, 0);
    Complex<T> total = first;
    for (int64_t j = 1; j < pass.radix; ++j) total = total.Plus(load(columns, group, j));
    store(total, columns, group, 0);
    for (int64_t k = 1; 2 * k < pass.radix; ++k) {
      const auto zero = hn::Zero(hn::ScalableTag<T>());
      Complex<T> even = first, odd{zero, zero};
      for (int64_t j = 1, turn = k; 2 * j < pass.radix; ++j) {
        const Complex<T> a = load(columns, group, j), b = load(columns, group, pass.radix - j),
                         sum = a.Plus(b), difference = a.Minus(b), w = root(turn * pass.groups);
        even = {hn::MulAdd(sum.real, w.real, even.real),
                hn::MulAdd(sum.imaginary, w.real, even.imaginary)};
        odd = {hn::MulAdd(difference.real, w.imaginary, odd.real),
               hn::MulAdd(difference.imaginary, w.imaginary, odd.imaginary)};
        turn += turn + k < pass.radix ? k : k - pass.radix;
      }
      store(even.Minus(odd.TimesMinusI()), columns, group, k);
      store(even.Plus(odd.TimesMinusI()), columns, group, pass.radix - k);
    }
  });
}

template <typename T>
void Multiply(const ConjugateProduct<T> product) {
  ForEachRow<T>(product.rows, product.width, [&](auto columns, int64_t row) HWY_ATTR {
    const Complex<T> factor = Complex<T>::Splat(product.factors + 2 * row);
    columns.Store(columns.Load(product.data, row).Conjugate().Times(factor), product.data, row);
  });
}

}  // namespace

void FloatPass(const FourierPass<float>& pass) { Pass(pass); }
void DoublePass(const FourierPass<double>& pass) { Pass(pass); }
void FloatProduct(const ConjugateProduct<float>& product) { Multiply(product); }
void DoubleProduct(const ConjugateProduct<double>& product) { Multiply(product); }

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FloatPass);
HWY_EXPORT(DoublePass);
HWY_EXPORT(FloatProduct);
HWY_EXPORT(DoubleProduct);

void RunFourierPass(const FourierPass<float>& pass) { HWY_DYNAMIC_DISPATCH(FloatPass)(pass); }
void RunFourierPass(const FourierPass<double>& pass) { HWY_DYNAMIC_DISPATCH(DoublePass)(pass); }
void RunConjugateProduct(const ConjugateProduct<float>& product) {
  HWY_DYNAMIC_DISPATCH(FloatProduct)(product);
}
void RunConjugateProduct(const ConjugateProduct<double>& product) {
  HWY_DYNAMIC_DISPATCH(DoubleProduct)(product);
}

}  // namespace quern::cpu
#endif
