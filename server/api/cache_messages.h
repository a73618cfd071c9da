// The algorithm caches of all devices, as one.
#pragma once

#include "proto/service.pb.h"
#include "server/engine/engine.h"

namespace quern::api {

v1::ListCacheResponse ListCaches(Engine& engine);
v1::ExportCacheResponse ExportCaches(Engine& engine);
absl::StatusOr<v1::ImportCacheResponse> ImportCaches(Engine& engine, std::string_view file);
absl::Status ClearCaches(Engine& engine);

}  // namespace quern::api
