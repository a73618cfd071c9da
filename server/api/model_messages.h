// The protocol's messages that describe and manage models. No transport here.
#pragma once

#include "proto/inference.pb.h"
#include "server/models/model_registry.h"

namespace quern::api {

inference::ModelMetadataResponse Metadata(const Model& model);
inference::ModelConfig Config(const Model& model);
inference::ModelStatistics StatisticsOf(const Model& model);
inference::RepositoryIndexResponse Index(const ModelRegistry& models, bool only_ready);

absl::Status Load(ModelRegistry& models, const inference::RepositoryModelLoadRequest& request,
                  const Observer& observer);

}  // namespace quern::api
