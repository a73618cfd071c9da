#include "server/models/state.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "graph/serialization/native.h"
#include "proto/state.pb.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"

namespace quern {
namespace {

using Identity = VariableStore::Identity;

absl::StatusOr<size_t> FindVariable(const Program& program, std::string_view name) {
  const std::vector<Identity>& variables = program.variables();
  const auto found = std::ranges::find(variables, name, &Identity::name);
  if (found != variables.end()) return found - variables.begin();
  const auto quoted = [](std::string* out, const Identity& v) {
    absl::StrAppend(out, "'", v.name, "'");
  };
  return absl::NotFoundError(
      absl::StrCat("unknown variable '", name, "'; the model has ",
                   variables.empty() ? "none" : absl::StrJoin(variables, ", ", quoted)));
}

absl::StatusOr<std::vector<size_t>> FindVariables(const Program& program,
                                                  const std::vector<std::string>& names) {
  std::vector<size_t> indices(names.empty() ? program.variables().size() : 0);
  std::iota(indices.begin(), indices.end(), 0);
  for (const std::string& name : names) {
    ABSL_ASSIGN_OR_RETURN(indices.emplace_back(), FindVariable(program, name));
  }
  return indices;
}

void DropUnclaimed(VariableStore& store) ABSL_EXCLUSIVE_LOCKS_REQUIRED(store.mutex) {
  std::erase_if(store.values, [&claims = store.claims](const auto& entry) {
    return !claims.contains(entry.first);
  });
}

absl::Status Parse(std::string_view content, VariableStore& store) {
  v1::StateFile file;
  v1::SavedVariables saved;
  if (!file.ParseFromString(content) || file.format_version() == 0)
    return absl::DataLossError("it is damaged");
  if (file.format_version() > kStateFormatVersion) {
    return Unimplemented("its format version ", file.format_version(),
                         " is newer than this Quern's ", kStateFormatVersion);
  }
  if (file.checksum() != Checksum(file.variables()) || !saved.ParseFromString(file.variables())) {
    return absl::DataLossError("it is damaged");
  }
  const absl::MutexLock lock(store.mutex);
  for (v1::SavedVariable& variable : *saved.mutable_variables()) {
    ABSL_ASSIGN_OR_RETURN(Tensor value, FromProto(*variable.mutable_value()));
    store.values.insert_or_assign({variable.value().name(), variable.declaration()},
                                  std::move(value));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<NamedTensors> GetState(const Program& program, VariableStore& store,
                                      const std::vector<std::string>& names) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> indices, FindVariables(program, names));
  NamedTensors values;
  const absl::MutexLock lock(store.mutex);
  for (size_t i : indices)
    values.emplace_back(program.variables()[i].name, program.CurrentValue(i, store));
  return values;
}

absl::Status ResetState(const Program& program, VariableStore& store,
                        const std::vector<std::string>& names) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> indices, FindVariables(program, names));
  const absl::MutexLock lock(store.mutex);
  for (size_t i : indices) store.values.erase(program.variables()[i]);
  return absl::OkStatus();
}

absl::Status SetState(const Program& program, VariableStore& store, const NamedTensors& values) {
  std::map<Identity, Tensor> checked;
  for (const auto& [name, value] : values) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, FindVariable(program, name));
    const TensorType& declared = program.graph().variables[index].initial.type();
    // Files and clients carry a quantized tensor as its stored integers.
    if (value.type().data_type.storage() != declared.data_type.storage() ||
        value.type().shape != declared.shape) {
      return InvalidArgument("variable '", name, "': expected ", declared, ", got ", value.type());
    }
    checked.insert_or_assign(program.variables()[index], value.Reinterpreted(declared));
  }
  const absl::MutexLock lock(store.mutex);
  checked.merge(store.values);
  store.values = std::move(checked);
  return absl::OkStatus();
}

void ClaimState(const Program& program, VariableStore& store) {
  const std::vector<Identity>& declared = program.variables();
  const absl::MutexLock lock(store.mutex);
  for (size_t i = 0; i < declared.size(); ++i) {
    store.claims.insert(declared[i]);
    // Kernels trust its size, whatever a file said.
    const TensorType& type = program.graph().variables[i].initial.type();
    if (program.CurrentValue(i, store).type() != type) store.values.erase(declared[i]);
  }
  for (const auto& [identity, value] : store.values) {
    if (std::ranges::count(declared, identity) != 0) continue;
    LogWarning(absl::StrCat("dropped the value of variable '", identity.name,
                            "', which the new graph lacks or declares otherwise"));
  }
  DropUnclaimed(store);
}

void ReleaseState(const Program& program, VariableStore& store) {
  const absl::MutexLock lock(store.mutex);
  for (const Identity& identity : program.variables())
    store.claims.erase(store.claims.find(identity));
  DropUnclaimed(store);
}

absl::Status SaveState(VariableStore& store, const std::filesystem::path& file) {
  v1::SavedVariables saved;
  const absl::MutexLock lock(store.mutex);
  if (store.values.empty()) return RemoveFile(file);
  for (const auto& [identity, value] : store.values) {
    v1::SavedVariable& variable = *saved.add_variables();
    *variable.mutable_value() = ToProto(identity.name, value.type(), value.bytes());
    variable.set_declaration(identity.declaration);
  }
  v1::StateFile envelope;
  envelope.set_format_version(kStateFormatVersion);
  std::string content;
  const bool fits = saved.SerializeToString(envelope.mutable_variables());
  envelope.set_checksum(Checksum(envelope.variables()));
  if (!fits || !envelope.SerializeToString(&content))
    return Unimplemented("cannot save over 2 GiB of state");
  return ReplaceFile(file, [&] { return std::move(content); });
}

absl::Status RestoreState(VariableStore& store, const std::filesystem::path& file) {
  const absl::StatusOr<std::string> content = ReadFile(file);
  if (!content.ok())
    return absl::IsNotFound(content.status()) ? absl::OkStatus() : content.status();
  ABSL_RETURN_IF_ERROR(Parse(*content, store)).SetPrepend()
      << "remove " << file.string() << " to start without the saved state: ";
  return absl::OkStatus();
}

}  // namespace quern
