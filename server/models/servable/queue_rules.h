// What a configuration says about a model's queue.
#pragma once

#include "absl/status/statusor.h"
#include "proto/model_config.pb.h"
#include "server/models/scheduling/request_queue.h"

namespace quern {

// With `has_sequences`, a model batches even if it names no scheduler.
absl::StatusOr<QueueRules> RulesFor(const inference::ModelConfig& config, bool has_sequences);

// The sum of the instance groups' counts. A group with none, or no group at all, counts as
// `absent`.
absl::StatusOr<int64_t> CountInstances(const inference::ModelConfig& config, int64_t absent);

}  // namespace quern
