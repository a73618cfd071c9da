#include "server/models/variable_store.h"

#include "graph/ir/errors.h"
#include "server/engine/system/log.h"

namespace quern {

absl::StatusOr<std::optional<Tensor>> VariableStore::Find(const VariableKey& key,
                                                          const TensorType& type) const {
  if (log_ && !claims_.contains(key)) return log_->Read(key, type);
  const auto found = values_.find(key);
  if (found == values_.end() || found->second.type() != type) return std::nullopt;
  return found->second;
}

void VariableStore::Remember(const Updates& updates) {
  for (const auto& [key, value] : updates) {
    values_.erase(key);
    if (value) values_.emplace(key, *value);
  }
}

absl::Status VariableStore::Claim(Declarations variables) {
  if (variables.empty()) return absl::OkStatus();
  const absl::MutexLock lock(mutex_);
  if (open_ && !log_) {
    ABSL_ASSIGN_OR_RETURN(log_, open_());
    history_ = log_->versions();
  }
  Updates stored;
  for (const auto& [key, initial] : variables) {
    ABSL_ASSIGN_OR_RETURN(stored[key], Find(key, initial.type()));
  }
  Remember(stored);
  for (const Declaration& variable : variables) claims_.insert(variable.key);
  return absl::OkStatus();
}

void VariableStore::Release(Declarations variables) {
  const absl::MutexLock lock(mutex_);
  Updates dropped;
  for (const auto& [key, initial] : variables) {
    claims_.erase(claims_.find(key));
    if (claims_.contains(key)) continue;
    values_.erase(key);
    if (doomed_.erase(key) != 0) dropped[key] = std::nullopt;
  }
  if (log_ && !dropped.empty()) log_->WriteEventually({std::move(dropped)});
}

absl::StatusOr<VariableStore::Updates> VariableStore::Inherit(
    const std::map<int64_t, Declarations>& versions) const {
  const std::set<VariableKey> stored = log_ ? log_->Keys() : std::set<VariableKey>();
  std::set<int64_t> replaced;
  for (int64_t version : history_.served) {
    if (!versions.contains(version)) replaced.insert(version);
  }
  Updates updates;
  for (const auto& [version, variables] : versions) {
    const bool is_new = !history_.served.contains(version) && !history_.absent.contains(version);
    for (const auto& [key, initial] : variables) {
      VariableKey source = key.In(VariableKey::kAnyVersion);
      const bool is_of_format_1 = stored.contains(source);
      if (is_of_format_1) updates.try_emplace(source);
      if (values_.contains(key) || !(is_of_format_1 || (is_new && !replaced.empty()))) continue;
      if (!is_of_format_1) source.version = *replaced.rbegin();
      ABSL_ASSIGN_OR_RETURN(updates[key], Find(source, initial.type()));
    }
  }
  return updates;
}

void VariableStore::DropUndeclared(const std::map<int64_t, Declarations>& versions,
                                   Updates& updates) {
  std::set<VariableKey> with_values = log_ ? log_->Keys() : std::set<VariableKey>();
  for (const auto& [key, value] : values_) with_values.insert(key);
  std::set<VariableKey> undeclared = with_values;
  undeclared.insert(claims_.begin(), claims_.end());
  for (const auto& [version, variables] : versions) {
    for (const Declaration& variable : variables) undeclared.erase(variable.key);
  }
  std::erase_if(doomed_, [&](const VariableKey& key) { return !undeclared.contains(key); });
  for (const VariableKey& key : undeclared) {
    if (!versions.contains(key.version) || doomed_.contains(key)) continue;
    if (with_values.contains(key)) {
      LogWarning(absl::StrCat("model '", model_name_, "', version ", key.version,
                              ": dropped the value of variable '", key.name,
                              "', which the new graph lacks or declares otherwise"));
    }
    if (claims_.contains(key)) {
      doomed_.insert(key);
    } else {
      updates[key] = std::nullopt;
    }
  }
}

absl::Status VariableStore::Serve(const std::map<int64_t, Declarations>& versions) {
  const absl::MutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(Updates updates, Inherit(versions));
  DropUndeclared(versions, updates);
  Remember(updates);
  if (log_) history_.absent.merge(history_.served);
  history_.served.clear();
  for (const auto& [version, variables] : versions) {
    history_.served.insert(version);
    history_.absent.erase(version);
  }
  if (log_) log_->WriteEventually({std::move(updates), history_});
  return absl::OkStatus();
}

absl::Status VariableStore::Transact(Declarations variables, Body body) {
  // A version without variables need not wait for the others.
  if (variables.empty()) return body({}).status();
  const absl::MutexLock lock(mutex_);
  std::vector<Tensor> values;
  values.reserve(variables.size());
  for (const auto& [key, initial] : variables) {
    const auto found = values_.find(key);
    values.push_back(found == values_.end() ? initial : found->second);
  }
  ABSL_ASSIGN_OR_RETURN(const Updates updates, body(values));
  if (updates.empty()) return absl::OkStatus();
  if (const absl::Status written = log_ ? log_->Write({updates}) : absl::OkStatus();
      !written.ok()) {
    // The system's own code could suggest that the request was at fault, or safe to send elsewhere.
    return {absl::IsResourceExhausted(written) ? written.code() : absl::StatusCode::kInternal,
            absl::StrCat("the state is unchanged, since it cannot be kept: ", written.message())};
  }
  Remember(updates);
  return absl::OkStatus();
}

absl::Status VariableStore::Sync() {
  const absl::MutexLock lock(mutex_);
  return log_ ? log_->Sync() : absl::OkStatus();
}

void VariableStore::Close() {
  const absl::MutexLock lock(mutex_);
  if (log_) log_->Close();
}

}  // namespace quern
