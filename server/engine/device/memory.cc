#include "server/engine/device/memory.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "graph/ir/errors.h"

namespace quern {

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  const int power = std::min(4, std::ilogb(static_cast<double>(bytes)) / 10);
  return absl::StrFormat("%.1f %ciB", std::ldexp(bytes, -10 * power), " KMGT"[power]);
}

absl::StatusOr<int64_t> ParseBytes(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view number = absl::StripSuffix(absl::StripSuffix(lower, "b"), "i");
  const size_t power = number.empty() ? 0 : std::string_view("kmgt").find(number.back()) + 1;
  if (power > 0) number.remove_suffix(1);
  double value = 0;
  if (absl::SimpleAtod(number, &value)) {
    value = std::ldexp(value, 10 * static_cast<int>(power));
    if (value >= 0 && value < 0x1p60) return static_cast<int64_t>(value);
  }
  return InvalidArgument("expected a size such as 4096 or 512MiB, got '", text, "'");
}

void MemoryBudget::Free::operator()(std::byte* memory) const {
  reservation->source_.free(memory, bytes);
}

absl::Status MemoryBudget::Refusal(int64_t bytes, std::string_view purpose) const {
  return absl::ResourceExhaustedError(
      absl::StrCat("no memory", source_.device.empty() ? "" : " on ", source_.device, " for ",
                   purpose, ": it needs ", FormatBytes(bytes), ", and ", FormatBytes(used_),
                   " of the limit of ", FormatBytes(limit_), " is in use"));
}

bool MemoryBudget::TryToCount(int64_t bytes) {
  int64_t used = used_;
  do {
    if (bytes > limit_ - used) return false;
  } while (!used_.compare_exchange_weak(used, used + bytes));
  return true;
}

absl::StatusOr<Reservation> MemoryBudget::Reserve(int64_t bytes, std::string_view purpose,
                                                  Tenure tenure) {
  if (bytes < 0) return Refusal(bytes, purpose);
  if (!TryToCount(bytes)) {
    if (reclaim_) reclaim_(bytes - (limit_ - used_));
    if (!TryToCount(bytes)) return Refusal(bytes, purpose);
  }
  const int64_t held_bytes = tenure == Tenure::kHeld ? bytes : 0;
  held_ += held_bytes;
  return Reservation(this, {bytes, held_bytes});
}

absl::StatusOr<Allocation> MemoryBudget::Allocate(int64_t bytes, std::string_view purpose,
                                                  Tenure tenure) {
  ABSL_ASSIGN_OR_RETURN(Reservation reservation, Reserve(bytes, purpose, tenure));
  ABSL_ASSIGN_OR_RETURN(std::byte* const memory, source_.allocate(bytes),
                        _.SetPrepend()
                            << (source_.device.empty() ? "the system" : source_.device)
                            << " refused " << FormatBytes(bytes) << " for " << purpose << ": ");
  return Allocation(memory, Free{bytes, std::move(reservation)});
}

}  // namespace quern
