#pragma once

#include <string>
#include <utility>
#include <vector>

#include "server/engine/program/program.h"
#include "server/models/variable_store.h"

namespace quern {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// The variables of one loaded version. Thread-safe. A call that fails has changed nothing, and one
// that succeeds has stored its changes.
class State {
 public:
  // Fails if the graph has variables and the store cannot keep them.
  static absl::StatusOr<std::unique_ptr<State>> Claim(std::shared_ptr<VariableStore> store,
                                                      int64_t version, const Graph& graph);
  ~State() { store_->Release(variables_); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  const std::shared_ptr<VariableStore>& store() const { return store_; }
  VariableStore::Declarations variables() const { return variables_; }

  // With no names, these two take every variable.
  absl::StatusOr<NamedTensors> Get(const std::vector<std::string>& names) const;
  absl::Status Reset(const std::vector<std::string>& names);
  absl::Status Set(const NamedTensors& values);

  // Gives a run the variables' values in the graph's order, and stores those that it returns.
  using Run = absl::FunctionRef<absl::StatusOr<Program::NextValues>(std::span<const Tensor>)>;
  absl::Status Update(Run run);

 private:
  State(std::shared_ptr<VariableStore> store, std::vector<VariableStore::Declaration> variables)
      : store_(std::move(store)), variables_(std::move(variables)) {}
  absl::StatusOr<size_t> Find(std::string_view name) const;
  absl::StatusOr<std::vector<size_t>> FindAll(const std::vector<std::string>& names) const;
  absl::Status Assign(const VariableStore::Updates& updates);

  const std::shared_ptr<VariableStore> store_;
  const std::vector<VariableStore::Declaration> variables_;
};

}  // namespace quern
