#include "server/models/servable/queue_rules.h"

#include "graph/ir/errors.h"

namespace quern {
namespace {

QueueRules::Level LevelFor(const inference::ModelQueuePolicy& policy) {
  QueueRules::Level level;
  if (policy.max_queue_size() > 0) level.max_size = policy.max_queue_size();
  if (policy.timeout_action() == inference::ModelQueuePolicy::DELAY) return level;
  if (policy.default_timeout_microseconds() > 0)
    level.timeout = absl::Microseconds(static_cast<double>(policy.default_timeout_microseconds()));
  level.request_may_shorten_timeout = policy.allow_timeout_override();
  return level;
}

// The daemon keeps every state, so no sequence needs a row of its own in a batch. Both of Triton's
// strategies then come down to batching the steps that are waiting.
inference::ModelDynamicBatching BatchingOfSteps(const inference::ModelSequenceBatching& given) {
  inference::ModelDynamicBatching batching;
  *batching.mutable_preferred_batch_size() = given.oldest().preferred_batch_size();
  batching.set_max_queue_delay_microseconds(given.direct().minimum_slot_utilization() > 0
                                                ? given.direct().max_queue_delay_microseconds()
                                                : given.oldest().max_queue_delay_microseconds());
  return batching;
}

}  // namespace

absl::StatusOr<QueueRules> RulesFor(const inference::ModelConfig& config, bool has_sequences) {
  const inference::ModelDynamicBatching batching = config.has_sequence_batching()
                                                       ? BatchingOfSteps(config.sequence_batching())
                                                       : config.dynamic_batching();
  QueueRules rules{
      .max_batch = config.has_dynamic_batching() || has_sequences ? config.max_batch_size() : 0,
      .max_delay = absl::Microseconds(static_cast<double>(batching.max_queue_delay_microseconds())),
      .levels = std::max<uint64_t>(batching.priority_levels(), 1),
      .usual = LevelFor(batching.default_queue_policy())};
  for (int32_t size : batching.preferred_batch_size()) {
    if (size < 1 || size > rules.max_batch)
      return InvalidArgument("expected a preferred_batch_size from 1 to max_batch_size, ",
                             rules.max_batch, ", got ", size);
    rules.preferred_batches.insert(size);
  }
  // As in Triton, the fields about priorities mean nothing without levels.
  if (batching.priority_levels() == 0) return rules;
  rules.default_level =
      batching.default_priority_level() > 0 ? batching.default_priority_level() : rules.levels;
  if (rules.default_level > rules.levels)
    return InvalidArgument("expected a default_priority_level of at most ", rules.levels, ", got ",
                           rules.default_level);
  for (const auto& [level, policy] : batching.priority_queue_policy())
    rules.special[level] = LevelFor(policy);
  return rules;
}

absl::StatusOr<int64_t> CountInstances(const inference::ModelConfig& config, int64_t absent) {
  int64_t total = 0;
  for (const inference::ModelInstanceGroup& group : config.instance_group()) {
    if (group.count() < 0)
      return InvalidArgument("expected an instance_group's count of 0 or more, got ",
                             group.count());
    total += group.count() > 0 ? group.count() : absent;
  }
  return total > 0 ? total : absent;
}

}  // namespace quern
