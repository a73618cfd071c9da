#include "server/engine/device/memory.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

constexpr std::string_view kPassingShortage = "quern/passing-shortage";
// What the device would have held, had it granted what it refused.
constexpr std::string_view kWouldHold = "quern/would-hold";

absl::Status PassingShortage(std::string_view figures) {
  absl::Status status =
      absl::UnavailableError(absl::StrCat(figures, "; try again when other requests have ended"));
  status.SetPayload(kPassingShortage, absl::Cord());
  return status;
}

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
  if (fits_later) return PassingShortage(figures);
  absl::Status status = absl::ResourceExhaustedError(figures);
  if (!request_bytes_ && device.empty() && bytes >= 0 && bytes <= limit_ - held_bytes())
    status.SetPayload(kWouldHold, absl::Cord(absl::StrCat(held_bytes() + bytes)));
  return status;
}

absl::Status MemoryBudget::AsOwnRefusal(const absl::Status& status) const {
  const std::optional<absl::Cord> payload = status.GetPayload(kWouldHold);
  int64_t would_hold = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &would_hold) &&
                 would_hold + request_bytes() <= limit_
             ? PassingShortage(status.message())
             : status;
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
  const int64_t kept_bytes = tenure == Tenure::kHeld && !request_bytes_ ? bytes : 0;
  for (int tries = 0; !whole_->TryToCount(bytes); ++tries) {
    if (whole_->reclaim_) whole_->reclaim_(bytes - (limit_ - used_bytes()));
    if (whole_->TryToCount(bytes)) break;
    // A request can be sent again, but a load would fail for requests that are about to end.
    constexpr int kTriesInASecond = 1000;
    if (tries == kTriesInASecond || kept_bytes == 0 || bytes > limit_ - held_bytes())
      return Refusal(bytes, purpose);
    absl::SleepFor(absl::Milliseconds(1));
  }
  whole_->held_ += kept_bytes;
  if (request_bytes_) *request_bytes_ += bytes;
  return Reservation(whole_, {bytes, bytes, kept_bytes, request_bytes_});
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
