#include "test/fuzz/fixture.h"

#include <cstdlib>

#include "absl/log/check.h"

namespace quern::fuzz {
namespace {

std::filesystem::path Folder(const char* variable) {
  const char* folder = std::getenv(variable);
  CHECK(folder != nullptr) << variable << " is not set";
  return folder;
}

api::Core* Start() {
  auto* engine = new Engine({.plugin_folder = Folder("QUERN_PLUGIN_DIR"),
                             .threads = 1,
                             .memory_limit_bytes = 32 << 20,
                             .limits = {.tensor_bytes = 256 << 10}});
  ModelRegistry* models =
      ModelRegistry::Open(*engine, {.repositories = {Folder("QUERN_MODEL_REPOSITORY")},
                                    .default_options = {{"tuning", "heuristic"}},
                                    .graph_limits = {.nodes = 2000}})
          ->release();
  models->LoadAll({});
  CHECK(models->ready() && models->Unavailable().empty());
  return new api::Core{*models, *api::Access::Create({}, "127.0.0.1", "127.0.0.1"),
                       api::SharedMemory(/*enabled=*/false), INT32_MAX};
}

}  // namespace

api::Core& Daemon() {
  static api::Core* const core = Start();
  return *core;
}

}  // namespace quern::fuzz
