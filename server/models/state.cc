#include "server/models/state.h"

#include <bit>
#include <numeric>

#include "absl/strings/str_join.h"
#include "xxhash.h"

namespace quern {
namespace {

// Stored state holds this hash, so its inputs are numbers whose meaning cannot change.
uint64_t HashDeclaration(const Tensor& initial) {
  const TensorType& type = initial.type();
  Dims fields = type.shape;
  fields.insert(fields.end(),
                {type.data_type.storage(), std::bit_cast<int32_t>(type.data_type.scale()),
                 type.data_type.zero_point()});
  const std::string_view bytes = initial.bytes();
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(),
                              XXH3_64bits(fields.data(), fields.size() * sizeof(int64_t)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<State>> State::Claim(std::shared_ptr<VariableStore> store,
                                                    int64_t version, const Graph& graph) {
  std::vector<VariableStore::Declaration> variables;
  variables.reserve(graph.variables.size());
  for (const auto& [value, initial] : graph.variables)
    variables.push_back({{version, graph.values[value].name, HashDeclaration(initial)}, initial});
  ABSL_RETURN_IF_ERROR(store->Claim(variables));
  return std::unique_ptr<State>(new State(std::move(store), std::move(variables)));
}

absl::StatusOr<size_t> State::Find(std::string_view name) const {
  for (size_t i = 0; i < variables_.size(); ++i) {
    if (variables_[i].key.name == name) return i;
  }
  const auto quoted = [](std::string* out, const VariableStore::Declaration& variable) {
    absl::StrAppend(out, "'", variable.key.name, "'");
  };
  return absl::NotFoundError(
      absl::StrCat("unknown variable '", name, "'; the model has ",
                   variables_.empty() ? "none" : absl::StrJoin(variables_, ", ", quoted)));
}

absl::StatusOr<std::vector<size_t>> State::FindAll(const std::vector<std::string>& names) const {
  std::vector<size_t> indices(names.empty() ? variables_.size() : 0);
  std::iota(indices.begin(), indices.end(), 0);
  for (const std::string& name : names) {
    ABSL_ASSIGN_OR_RETURN(indices.emplace_back(), Find(name));
  }
  return indices;
}

absl::StatusOr<NamedTensors> State::Get(const std::vector<std::string>& names) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> indices, FindAll(names));
  NamedTensors named;
  ABSL_RETURN_IF_ERROR(store_->Transact(variables_, [&](std::span<const Tensor> values) {
    for (size_t i : indices) named.emplace_back(variables_[i].key.name, values[i]);
    return VariableStore::Updates();
  }));
  return named;
}

absl::Status State::Assign(const VariableStore::Updates& updates) {
  return store_->Transact(variables_, [&](std::span<const Tensor>) { return updates; });
}

absl::Status State::Reset(const std::vector<std::string>& names) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> indices, FindAll(names));
  VariableStore::Updates updates;
  for (size_t i : indices) updates[variables_[i].key] = std::nullopt;
  return Assign(updates);
}

absl::Status State::Set(const NamedTensors& values) {
  VariableStore::Updates updates;
  for (const auto& [name, value] : values) {
    ABSL_ASSIGN_OR_RETURN(const size_t index, Find(name));
    const TensorType& declared = variables_[index].initial.type();
    // Files and clients carry a quantized tensor as its stored integers.
    if (value.type().data_type.storage() != declared.data_type.storage() ||
        value.type().shape != declared.shape) {
      return InvalidArgument("variable '", name, "': expected ", declared, ", got ", value.type());
    }
    updates[variables_[index].key] = value.Reinterpreted(declared);
  }
  return Assign(updates);
}

absl::Status State::Update(Run run) {
  return store_->Transact(
      variables_, [&](std::span<const Tensor> values) -> absl::StatusOr<VariableStore::Updates> {
        ABSL_ASSIGN_OR_RETURN(Program::NextValues next, run(values));
        VariableStore::Updates updates;
        for (auto& [index, value] : next) updates[variables_[index].key] = std::move(value);
        return updates;
      });
}

}  // namespace quern
