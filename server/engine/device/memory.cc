#include "server/engine/device/memory.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

constexpr std::string_view kPassingShortage = "quern/passing-shortage";

}  // namespace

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
  const std::string& device = whole_->source_.device;
  // Other requests and their arenas will go, and only the rest says what can never fit.
  const int64_t lasting_bytes = request_bytes_ ? held_bytes() + *request_bytes_ : used_bytes();
  const bool fits_later = request_bytes_ && bytes >= 0 && bytes <= limit_ - lasting_bytes;
  const std::string figures = absl::StrCat(
      "no memory", device.empty() ? "" : " on ", device, " for ", purpose, ": it needs ",
      FormatBytes(bytes), ", and ", FormatBytes(fits_later ? used_bytes() : lasting_bytes),
      " of the limit of ", FormatBytes(limit_), " is in use");
  if (!fits_later) return absl::ResourceExhaustedError(figures);
  absl::Status status =
      absl::UnavailableError(figures + "; try again when other requests have ended");
  status.SetPayload(kPassingShortage, absl::Cord());
  return status;
}

bool MemoryBudget::IsPassingShortage(const absl::Status& status) {
  return status.GetPayload(kPassingShortage).has_value();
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
  const int64_t held_bytes = tenure == Tenure::kHeld && !request_bytes_ ? bytes : 0;
  if (!whole_->TryToCount(bytes)) {
    // A request tries again, but a load would fail for a run that is about to end.
    const absl::Duration patience = absl::Seconds(held_bytes > 0 ? 1 : 0);
    if (whole_->reclaim_) whole_->reclaim_(bytes - (limit_ - used_bytes()), patience);
    if (!whole_->TryToCount(bytes)) return Refusal(bytes, purpose);
  }
  whole_->held_ += held_bytes;
  if (request_bytes_) *request_bytes_ += bytes;
  return Reservation(whole_, {bytes, bytes, held_bytes, request_bytes_});
}

Reservation MemoryBudget::Borrow(int64_t bytes) {
  if (request_bytes_) *request_bytes_ += bytes;
  return Reservation(whole_, {bytes, 0, 0, request_bytes_});
}

absl::StatusOr<Allocation> MemoryBudget::Allocate(int64_t bytes, std::string_view purpose,
                                                  Tenure tenure) {
  ABSL_ASSIGN_OR_RETURN(Reservation reservation, Reserve(bytes, purpose, tenure));
  const Source& source = whole_->source_;
  ABSL_ASSIGN_OR_RETURN(std::byte* const memory, source.allocate(bytes),
                        _.SetPrepend()
                            << (source.device.empty() ? "the system" : source.device) << " refused "
                            << FormatBytes(bytes) << " for " << purpose << ": ");
  return Allocation(memory, Free{bytes, std::move(reservation)});
}

}  // namespace quern
