#include "server/api/grpc/intake.h"

#include <malloc.h>

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "grpc/grpc.h"
#include "server/engine/system/machine.h"

namespace quern::api {
namespace {

// The heap and the stacks come and go by less than this.
constexpr int64_t kNoiseBytes = 32 << 20;

}  // namespace

Intake::Reading::Reading(Intake& intake, grpc::ServerContextBase& context, Sender sender)
    : intake_(intake) {
  grpc_call_ref(context.c_call());
  intake.ticker_.Start();
  const absl::MutexLock lock(intake.mutex_);
  entry_ = intake.entries_.insert(intake.entries_.end(), {context.c_call(), sender});
}

Intake::Reading::~Reading() {
  grpc_call* call = entry_->call;
  {
    const absl::MutexLock lock(intake_.mutex_);
    intake_.entries_.erase(entry_);
  }
  grpc_call_unref(call);
}

absl::Status Intake::Reading::refusal() const {
  const absl::MutexLock lock(intake_.mutex_);
  return entry_->refusal;
}

// The C library keeps what is freed, which is quick, until the process is over its limit.
int64_t Intake::MeasureUncounted(bool must_trim) {
  int64_t resident = AnonymousResidentBytes();
  trimmed_bytes_ = std::min(trimmed_bytes_, resident);
  if (must_trim || resident > std::max(memory_.limit_bytes(), trimmed_bytes_ + kNoiseBytes)) {
    malloc_trim(0);
    trimmed_bytes_ = resident = AnonymousResidentBytes();
  }
  return resident - memory_.used_bytes();
}

void Intake::Refuse(Entry& entry, absl::Status refusal) {
  entry.refusal = std::move(refusal);
  grpc_call_ref(entry.call);
  to_end_.emplace_back(entry.call, entry.refusal);
}

// Nothing tells which calls have the bytes, so the later half go, and then half of the rest.
void Intake::Shed(int64_t arriving_bytes) {
  std::vector<Entry*> suspects;
  for (const Sender sender : {Sender::kCall, Sender::kStream}) {
    for (Entry& entry : entries_) {
      if (entry.sender == sender && entry.uncounted_bytes && entry.refusal.ok())
        suspects.push_back(&entry);
    }
    if (!suspects.empty()) break;
  }
  const absl::Status refusal =
      suspects.size() == 1 && !has_shed_
          ? memory_.ForRequest().Refusal(arriving_bytes, "what has arrived of the request")
          : absl::UnavailableError(absl::StrCat(
                "no memory for the requests that are arriving: they take ",
                FormatBytes(arriving_bytes), ", and ", FormatBytes(memory_.used_bytes()),
                " of the limit of ", FormatBytes(memory_.limit_bytes()),
                " is in use; try again when other requests have ended"));
  for (Entry* entry : suspects | std::views::drop(suspects.size() / 2)) Refuse(*entry, refusal);
  has_shed_ = true;
  // Their memory takes a moment to be freed.
  ticks_to_pass_ = 2;
}

bool Intake::Watch() {
  constexpr int kTicksToSettle = 100;
  int64_t uncounted = MeasureUncounted(/*must_trim=*/false);
  // Reserving it for a moment also frees the spare arenas that are in the way.
  const auto overflows = [&] {
    const int64_t arriving = uncounted - calm_bytes_.value_or(uncounted);
    // Memory that was counted before it was touched looks like growth too, but is within the limit.
    return arriving > kNoiseBytes && !memory_.ForRequest().Reserve(arriving, "").ok() &&
           AnonymousResidentBytes() > memory_.limit_bytes();
  };
  bool must_shed = ticks_to_pass_ == 0 && overflows();
  ticks_to_pass_ = std::max(ticks_to_pass_ - 1, 0);
  if (must_shed) {
    uncounted = MeasureUncounted(/*must_trim=*/true);
    must_shed = overflows();
  }
  // A stream may wait for hours, so a process that has not grown for a second is calm too.
  steady_ticks_ = uncounted < earlier_bytes_ + (1 << 20) ? steady_ticks_ + 1 : 0;
  if (steady_ticks_ % kTicksToSettle == 0) earlier_bytes_ = uncounted;

  mutex_.lock();
  const bool lingers = std::ranges::any_of(
      entries_, [](const Entry& entry) { return entry.uncounted_bytes.has_value(); });
  if (lingers && must_shed) Shed(uncounted - *calm_bytes_);
  if (!lingers || !calm_bytes_ || steady_ticks_ >= kTicksToSettle) {
    calm_bytes_ = uncounted;
    has_shed_ = false;
    steady_ticks_ = 0;
  }
  for (Entry& entry : entries_) {
    if (!entry.uncounted_bytes) entry.uncounted_bytes = uncounted;
    if (entry.sender == Sender::kStranger && entry.refusal.ok() &&
        uncounted - *entry.uncounted_bytes > kNoiseBytes / 2) {
      Refuse(entry, absl::UnavailableError("a call that needs no token takes only small messages"));
    }
  }
  const bool is_reading = !entries_.empty();
  mutex_.unlock();

  for (const auto& [call, refusal] : std::exchange(to_end_, {})) {
    grpc_call_cancel_with_status(call, static_cast<grpc_status_code>(refusal.code()),
                                 std::string(refusal.message()).c_str(), nullptr);
    grpc_call_unref(call);
  }
  return is_reading;
}

}  // namespace quern::api
