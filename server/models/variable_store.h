#pragma once

#include <functional>
#include <span>
#include <vector>

#include "server/models/state_log.h"

namespace quern {

// The values of the variables of all the versions of one model. It outlives their reloads, so a
// version that is loaded again has each variable that it still declares in the same way.
// Thread-safe.
class VariableStore {
 public:
  struct Declaration {
    VariableKey key;
    Tensor initial;
  };
  using Declarations = std::span<const Declaration>;
  // As in StateChange.
  using Updates = std::map<VariableKey, std::optional<Tensor>>;

  // `open` is called once a version declares a variable. Without it, values live only in memory,
  // and only while their version is loaded.
  using Opener = std::function<absl::StatusOr<std::shared_ptr<StateLog>>()>;
  VariableStore(std::string model_name, Opener open)
      : model_name_(std::move(model_name)), open_(std::move(open)) {}

  // A value is in memory while some loaded version claims it. Claiming changes no value, so a load
  // that fails leaves them all as they were.
  absl::Status Claim(Declarations variables);
  void Release(Declarations variables);

  // Tells it which versions a load is about to serve, with the variables that they have claimed. A
  // new version starts with the values of the one that it replaces. A value that its version no
  // longer declares is dropped, once the requests that may need it have finished.
  absl::Status Serve(const std::map<int64_t, Declarations>& versions);

  // Gives `body` the current values of variables that are claimed, and stores the updates that it
  // returns: all of them, or on failure none. Calls take turns.
  using Body = absl::FunctionRef<absl::StatusOr<Updates>(std::span<const Tensor> values)>;
  absl::Status Transact(Declarations variables, Body body);

  // These two are the log's, if there is one.
  absl::Status Sync();
  void Close();

 private:
  absl::StatusOr<std::optional<Tensor>> Find(const VariableKey& key, const TensorType& type) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Updates> Inherit(const std::map<int64_t, Declarations>& versions) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropUndeclared(const std::map<int64_t, Declarations>& versions, Updates& updates)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Remember(const Updates& updates) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string model_name_;
  const Opener open_;

  absl::Mutex mutex_;
  std::shared_ptr<StateLog> log_ ABSL_GUARDED_BY(mutex_);
  VersionHistory history_ ABSL_GUARDED_BY(mutex_);
  // Once for each loaded version that declares it.
  std::multiset<VariableKey> claims_ ABSL_GUARDED_BY(mutex_);
  // A claimed variable that is absent has its initial value.
  std::map<VariableKey, Tensor> values_ ABSL_GUARDED_BY(mutex_);
  // Those that only a replaced model still claims.
  std::set<VariableKey> doomed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
