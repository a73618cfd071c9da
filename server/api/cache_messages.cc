#include "server/api/cache_messages.h"

#include <set>

namespace quern::api {
namespace {

// Of two alike devices' records for one problem, the newer stays.
std::unique_ptr<AlgorithmCache> Merged(Engine& engine) {
  auto merged = std::make_unique<AlgorithmCache>(
      "", "", AlgorithmCache::kDefaultCapacity * engine.devices().size());
  for (const Device* device : engine.devices()) {
    AlgorithmCache& cache = engine.selector(*device).cache();
    cache.Refresh();
    // What a cache has just written can be read.
    merged->Import(cache.Export()).IgnoreError();
  }
  return merged;
}

}  // namespace

v1::ListCacheResponse ListCaches(Engine& engine) {
  v1::ListCacheResponse response;
  for (const Device* device : engine.devices())
    (*response.mutable_environments())[device->name()] = device->Environment();
  response.mutable_records()->Swap(Merged(engine)->Records().mutable_records());
  return response;
}

v1::ExportCacheResponse ExportCaches(Engine& engine) {
  v1::ExportCacheResponse response;
  response.set_file(Merged(engine)->Export());
  return response;
}

absl::StatusOr<v1::ImportCacheResponse> ImportCaches(Engine& engine, std::string_view file) {
  v1::ImportCacheResponse response;
  std::set<std::string> environments;
  for (const Device* device : engine.devices()) {
    ABSL_ASSIGN_OR_RETURN(const AlgorithmCache::Imported imported,
                          engine.selector(*device).cache().Import(file));
    response.set_records(imported.records);
    if (environments.insert(device->Environment()).second)
      response.set_usable_records(response.usable_records() + imported.usable_records);
  }
  return response;
}

absl::Status ClearCaches(Engine& engine) {
  absl::Status status;
  for (const Device* device : engine.devices())
    status.Update(engine.selector(*device).cache().Clear());
  return status;
}

}  // namespace quern::api
