#include "server/api/core.h"

#include "absl/strings/str_join.h"

namespace quern::api {

absl::Status Core::Readiness() const {
  if (stopping.stop_requested() || models.is_draining())
    return absl::UnavailableError("it is stopping");
  Engine& engine = models.engine();
  if (engine.cpu().backends().empty())
    return absl::UnavailableError("it has no plugin for the CPU");
  for (const Device* device : engine.devices()) ABSL_RETURN_IF_ERROR(device->health().status());
  if (!models.ready()) return absl::UnavailableError("its models are still loading");
  const auto failed = models.Failures();
  if (failed.empty() || !strict_readiness) return absl::OkStatus();
  const auto quote = [](std::string* out, const auto& failure) {
    absl::StrAppend(out, "'", failure.first, "'");
  };
  return absl::UnavailableError(
      absl::StrCat(failed.size() == 1 ? "model " : "models ", absl::StrJoin(failed, ", ", quote),
                   " failed to load; mend or unload what failed, or start quernd with "
                   "--strict-readiness=false"));
}

void Core::AwaitModel(std::string_view name, const Caller& caller, int64_t bytes) const {
  if (!models.IsAwaited(name)) return;
  const bool fits = (waiting_bytes += bytes) <= models.engine().cpu().memory().limit_bytes() / 16;
  if (fits || bytes == 0)
    models.Await(name, [&] { return stopping.stop_requested() || caller.has_left(); });
  waiting_bytes -= bytes;
}

}  // namespace quern::api
