#include "server/engine/discrepancies.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"

namespace quern {
namespace {

bool AreSame(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

// The error of a sum follows the size of its terms, however small the sum itself is. The median
// stands for that size, since a few huge elements would hide the errors of all others from a mean.
double TypicalMagnitude(const HostTensor& tensor) {
  constexpr int64_t kSamples = 1024;
  // The inputs are of about 1, and approximations of functions have absolute errors.
  constexpr double kLeast = 1e-2;
  const int64_t count = ElementCount(tensor.layout().shape());
  std::vector<double> sizes;
  // An odd step does not keep to one channel.
  for (int64_t i = 0; i < count; i += count / kSamples | 1) {
    const double size = std::abs(tensor.Get(tensor.layout().OffsetOf(i)));
    if (std::isfinite(size) && size > 0) sizes.push_back(size);
  }
  std::ranges::sort(sizes);
  return std::max(sizes.empty() ? 0 : sizes[sizes.size() / 2], kLeast);
}

}  // namespace

double RoundingTolerance(const Problem& problem, bool reduced_precision) {
  // TF32 has the mantissa of a float16. The tuner allows the same.
  constexpr double kFullPrecision = 1e-4, kTenBits = 4e-3, kSevenBits = 3e-2;
  constexpr double kErrorOfOneTerm = 2e-7;
  double tolerance = reduced_precision ? kTenBits : kFullPrecision;
  for (const Problem::Operand& tensor : problem.tensors) {
    if (tensor.data_type == DataType::kFloat16) tolerance = std::max(tolerance, kTenBits);
    if (tensor.data_type == DataType::kBfloat16) tolerance = std::max(tolerance, kSevenBits);
  }
  const double terms =
      problem.Flops() / static_cast<double>(ElementCount(problem.output().layout.shape()));
  return tolerance + kErrorOfOneTerm * std::sqrt(terms);
}

double Discrepancies::Expected(const HostTensor& tensor, int64_t offset) const {
  const double value = tensor.Get(offset);
  return type_ == DataType::kFloat16 ? static_cast<double>(static_cast<_Float16>(value)) : value;
}

Discrepancies::Discrepancies(const HostTensor& expected, const HostTensor& actual, double tolerance)
    : type_(actual.type()) {
  // If rounding explains this many, it explains the rest too.
  constexpr size_t kMaxKept = 1 << 16;
  if (!IsFloat(type_)) tolerance = 0;
  const double typical = TypicalMagnitude(expected);
  int64_t index = -1, count = 0;
  actual.ForEachOffset([&](int64_t offset) {
    ++index;
    const double want = Expected(expected, offset), got = actual.Get(offset);
    const double allowed = std::isfinite(want) ? tolerance * (std::abs(want) + typical) : 0;
    if (AreSame(want, got) || std::abs(got - want) <= allowed) return;
    ++count;
    if (elements_.size() < kMaxKept) elements_.push_back({index, offset, want, got, allowed});
  });
  // Now and then a requantized sum lies halfway between two integers.
  if (type_.quantized() && count <= index / 100 + 1)
    std::erase_if(elements_, [](const Element& e) { return std::abs(e.actual - e.expected) <= 1; });
}

void Discrepancies::Excuse(const HostTensor& moved) {
  std::erase_if(elements_, [&](const Element& element) {
    const double other = Expected(moved, element.offset);
    if (AreSame(other, element.actual)) return true;
    if (!std::isfinite(element.expected)) return !AreSame(other, element.expected);
    const double movement = std::abs(other - element.expected);
    // Beside a pole, no digit means anything.
    if (movement > element.allowed && movement >= std::abs(element.expected) / 2) return true;
    return std::abs(element.actual - element.expected) <= element.allowed + 2 * movement;
  });
}

std::string Discrepancies::ToString() const {
  const Element& first = elements_.front();
  return absl::StrFormat("element %d is %.7g instead of %.7g", first.index, first.actual,
                         first.expected);
}

}  // namespace quern
