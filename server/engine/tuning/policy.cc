#include "server/engine/tuning/policy.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "graph/ir/errors.h"
#include "server/engine/device/memory.h"

namespace quern {
namespace {

absl::StatusOr<Policy::Tuning> ParseTuning(std::string_view text) {
  if (text == "heuristic") return Policy::Tuning::kHeuristic;
  if (text == "cache") return Policy::Tuning::kCache;
  if (text == "profile") return Policy::Tuning::kProfile;
  return InvalidArgument("expected heuristic, cache or profile, got '", text, "'");
}

absl::StatusOr<Policy::Precision> ParsePrecision(std::string_view text) {
  if (text == "float32") return Policy::Precision::kFloat32;
  if (text == "tf32") return Policy::Precision::kTf32;
  if (text == "float16") return Policy::Precision::kFloat16;
  if (text == "bfloat16") return Policy::Precision::kBfloat16;
  return InvalidArgument("expected float32, tf32, float16 or bfloat16, got '", text, "'");
}

// Null if no such option is true or false.
bool* FindSwitch(Policy& policy, std::string_view name) {
  if (name == "fallback") return &policy.fallback;
  if (name == "weigh_transfers") return &policy.weigh_transfers;
  if (name == "optimize") return &policy.optimize;
  if (name == "poison") return &policy.poison;
  return name == "reproducible" ? &policy.reproducible : nullptr;
}

// Null if no such option is a duration.
absl::Duration* FindDuration(Policy& policy, std::string_view name) {
  if (name == "tuning_budget") return &policy.tuning_budget;
  if (name == "plan_idle_time") return &policy.plan_idle_time;
  if (name == "sequence_idle_time") return &policy.sequence_idle_time;
  return name == "hang_time" ? &policy.hang_time : nullptr;
}

absl::Status Set(Policy& policy, std::string_view name, const std::string& value) {
  if (name == "device") {
    policy.device = value;
  } else if (name == "precision") {
    ABSL_ASSIGN_OR_RETURN(policy.precision, ParsePrecision(value));
  } else if (name == "tuning") {
    ABSL_ASSIGN_OR_RETURN(policy.tuning, ParseTuning(value));
  } else if (name == "require") {
    ABSL_ASSIGN_OR_RETURN(policy.required_attributes, ParseAttributes(value));
  } else if (name == "forbid") {
    ABSL_ASSIGN_OR_RETURN(policy.forbidden, ParseKinds(value));
  } else if (name == "workspace_limit") {
    ABSL_ASSIGN_OR_RETURN(policy.workspace_limit_bytes, ParseBytes(value));
  } else if (absl::Duration* time = FindDuration(policy, name)) {
    if (!absl::ParseDuration(value, time) || *time < absl::ZeroDuration() ||
        *time > absl::Hours(1e5)) {
      return InvalidArgument("expected a duration such as 30s, got '", value, "'");
    }
  } else if (bool* flag = FindSwitch(policy, name)) {
    if (!absl::SimpleAtob(value, flag))
      return InvalidArgument("expected true or false, got '", value, "'");
  } else if (name == "disable_passes") {
    policy.disabled_passes = value;
  } else if (name == "state") {
    policy.state = value;
  } else if (name == "shapes") {
    policy.shapes = value;
  } else if (absl::ConsumePrefix(&name, "pin.")) {
    policy.pins[std::string(name)] = value;
  } else {
    return InvalidArgument(
        "expected one of device, fallback, weigh_transfers, precision, tuning, require, forbid, "
        "workspace_limit, "
        "tuning_budget, reproducible, shapes, plan_idle_time, optimize, disable_passes, poison, "
        "state, sequence_idle_time, hang_time and pin.NODE");
  }
  return absl::OkStatus();
}

}  // namespace

Kinds Policy::AllForbidden() const {
  Kinds all = forbidden;
  if (precision == Precision::kFloat32) all.attributes |= QUERN_ALGORITHM_REDUCED_PRECISION;
  if (precision != Precision::kBfloat16) all.attributes |= QUERN_ALGORITHM_BFLOAT16;
  return all;
}

absl::StatusOr<Policy> Policy::Parse(const Options& options) {
  Policy policy;
  for (const auto& [name, value] : options) {
    ABSL_RETURN_IF_ERROR(Set(policy, name, value)).SetPrepend() << "option '" << name << "': ";
  }
  if (policy.reproducible) {
    // Timings differ from one start to the next, so they must not decide anything.
    policy.tuning = Tuning::kHeuristic;
    policy.required_attributes |= QUERN_ALGORITHM_REPRODUCIBLE;
    policy.forbidden.attributes |=
        QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH | QUERN_ALGORITHM_USABLE_DEPENDS_ON_SHAPE;
  }
  if (const uint32_t both = policy.required_attributes & policy.AllForbidden().attributes) {
    return InvalidArgument(absl::StrJoin(AttributeNames(both), ", "),
                           " cannot be both required and forbidden");
  }
  return policy;
}

}  // namespace quern
