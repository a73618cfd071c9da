#include "server/models/model_registry.h"

#include <malloc.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "graph/serialization/graph_file.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"
#include "server/models/state.h"

namespace quern {
namespace {

// Whatever could be a folder in a model repository.
absl::Status CheckName(std::string_view name) {
  constexpr size_t kMaxBytes = 255;
  const auto unfit = [](char c) { return c == '/' || absl::ascii_iscntrl(c); };
  if (!name.empty() && name.size() <= kMaxBytes && name != "." && name != ".." &&
      std::ranges::none_of(name, unfit)) {
    return absl::OkStatus();
  }
  return InvalidArgument("expected a model name of 1 to ", kMaxBytes,
                         " bytes with no slash or control character, got '",
                         absl::Utf8SafeCHexEscape(name), "'");
}

absl::Status NotLoaded(std::string_view name) {
  return absl::NotFoundError(absl::StrCat("no model named '", name, "' is loaded"));
}

// The weights are counted here while they arrive, and for good once the graph is optimized.
absl::StatusOr<Graph> Parse(Engine& engine, const ModelRegistry::Upload& upload) {
  // The parsed graph is about as large as the file.
  ABSL_RETURN_IF_ERROR(
      engine.cpu().memory().Reserve(std::ssize(upload.content), "the file").status());
  std::vector<Reservation> reservations;
  const ExternalData counted = [&](const ExternalRange& range) -> absl::StatusOr<std::string> {
    ABSL_ASSIGN_OR_RETURN(reservations.emplace_back(),
                          engine.cpu().memory().Reserve(range.length, "external data"));
    return upload.external(range);
  };
  return ParseGraphFile(upload.file_name, upload.content, engine.operators(),
                        upload.external ? counted : nullptr);
}

// Parsing leaves holes in the heap that the allocator would otherwise keep.
void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace

Options ModelRegistry::WithDefaults(Options options) const {
  options.insert(default_options_.begin(), default_options_.end());
  return options;
}

std::filesystem::path ModelRegistry::StateFile(std::string_view name) const {
  // CheckName has made sure that the name is one folder.
  return engine_.data_folder().empty() ? "" : engine_.data_folder() / "state" / name / "variables";
}

absl::StatusOr<std::shared_ptr<VariableStore>> ModelRegistry::StateFor(
    const std::string& name) const {
  if (const auto replaced = Find(name); replaced.ok()) return (*replaced)->state();
  auto state = std::make_shared<VariableStore>();
  if (!StateFile(name).empty()) {
    ABSL_RETURN_IF_ERROR(RestoreState(*state, StateFile(name)));
  }
  return state;
}

absl::Status ModelRegistry::SaveStates() const {
  absl::Status status;
  for (const std::shared_ptr<Model>& model : Models()) {
    const std::filesystem::path file = StateFile(model->name());
    if (!file.empty()) status.Update(SaveState(*model->state(), file));
  }
  return status;
}

absl::StatusOr<std::shared_ptr<Model>> ModelRegistry::Build(Upload upload,
                                                            const Observer& observer) {
  ABSL_ASSIGN_OR_RETURN(Graph graph, Parse(engine_, upload));
  upload.settings.options = WithDefaults(std::move(upload.settings.options));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<VariableStore> state, StateFor(upload.name));
  return Model::Create(engine_, upload.name, upload.version, std::move(graph),
                       std::move(upload.settings), state, observer);
}

absl::Status ModelRegistry::Load(Upload upload, const Observer& observer) {
  const std::string name = upload.name;
  ABSL_RETURN_IF_ERROR(CheckName(name));
  const absl::Time start = absl::Now();
  {
    const absl::MutexLock lock(mutex_);
    // Loads of one name take turns, so that each hands its state on to the next.
    const auto may_start = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return !loading_.contains(name);
    };
    mutex_.Await(absl::Condition(&may_start));
    loading_.insert(name);
  }
  absl::StatusOr<std::shared_ptr<Model>> model = Build(std::move(upload), observer);
  {
    const absl::MutexLock lock(mutex_);
    loading_.erase(name);
    if (model.ok()) models_[name].swap(*model);
  }
  // That is now the replaced model, which must not be freed under the lock.
  if (model.ok()) model->reset();
  ReturnFreedMemory();
  if (!model.ok()) {
    const std::string message =
        absl::StrCat("cannot load model '", name, "': ", model.status().message());
    LogWarning(message);
    return {model.status().code(), message};
  }
  LogInfo(absl::StrFormat("loaded model '%s' in %.2f s", name,
                          absl::ToDoubleSeconds(absl::Now() - start)));
  return absl::OkStatus();
}

absl::Status ModelRegistry::Unload(std::string_view name) {
  std::shared_ptr<Model> model;
  {
    const absl::MutexLock lock(mutex_);
    const auto found = models_.find(name);
    if (found == models_.end()) return NotLoaded(name);
    model = std::move(models_.extract(found).mapped());
  }
  model.reset();
  engine_.ReleaseArenas();
  ReturnFreedMemory();
  LogInfo(absl::StrCat("unloaded model '", name, "'"));
  return StateFile(name).empty() ? absl::OkStatus() : RemoveFile(StateFile(name));
}

absl::StatusOr<std::shared_ptr<Model>> ModelRegistry::Find(std::string_view name,
                                                           std::string_view version) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = models_.find(name);
  if (found == models_.end()) {
    if (!loading_.contains(std::string(name))) return NotLoaded(name);
    return absl::UnavailableError(absl::StrCat("model '", name, "' is still loading"));
  }
  const int64_t loaded = found->second->version();
  if (version.empty() || version == absl::StrCat(loaded)) return found->second;
  return absl::NotFoundError(
      absl::StrCat("model '", name, "' has version ", loaded, " loaded, not '", version, "'"));
}

std::vector<std::shared_ptr<Model>> ModelRegistry::Models() const {
  const absl::ReaderMutexLock lock(mutex_);
  std::vector<std::shared_ptr<Model>> models;
  models.reserve(models_.size());
  for (const auto& [name, model] : models_) models.push_back(model);
  return models;
}

std::set<std::string> ModelRegistry::LoadingNames() const {
  const absl::ReaderMutexLock lock(mutex_);
  std::set<std::string> names;
  for (const std::string& name : loading_) {
    if (!models_.contains(name)) names.insert(name);
  }
  return names;
}

}  // namespace quern
