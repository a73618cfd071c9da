#pragma once

#include "server/api/subjects.h"

namespace quern::api {

// For an ensemble or a Python model. It profiles one step after another, each on what those before
// it gave, and puts the step's name before those of its nodes. A Python model is one node.
absl::StatusOr<v1::Profile> ProfileJob(Engine& engine, const std::shared_ptr<Model>& model,
                                       const Question& question, const Observer& observer);

}  // namespace quern::api
