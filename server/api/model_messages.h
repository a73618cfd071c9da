// The protocol's messages that describe and manage the server and its models. No transport here.
#pragma once

#include "server/api/core.h"

namespace quern::api {

inference::ServerMetadataResponse ServerMetadata(const Core& core);

// For these, an empty version means the highest, or for statistics all.
bool IsReady(const ModelRegistry& models, std::string_view name, std::string_view version);
absl::StatusOr<inference::ModelMetadataResponse> Metadata(const ModelRegistry& models,
                                                          std::string_view name,
                                                          std::string_view version);
absl::StatusOr<inference::ModelConfig> Config(const ModelRegistry& models, std::string_view name,
                                              std::string_view version);
// An empty name means all models.
absl::StatusOr<inference::ModelStatisticsResponse> StatisticsOf(const ModelRegistry& models,
                                                                std::string_view name,
                                                                std::string_view version);
inference::RepositoryIndexResponse Index(const ModelRegistry& models, bool only_ready);

// It frees the request's files, and their reservation, as soon as it has read them.
absl::Status Load(ModelRegistry& models, inference::RepositoryModelLoadRequest request,
                  Reservation reservation, const Caller& caller);
absl::Status Unload(ModelRegistry& models, const inference::RepositoryModelUnloadRequest& request);

}  // namespace quern::api
