// Reads, changes, saves and restores the variables of a model.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "server/engine/program.h"

namespace quern {

inline constexpr uint32_t kStateFormatVersion = 1;

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// With no names, these two take every variable.
absl::StatusOr<NamedTensors> GetState(const Program& program, VariableStore& store,
                                      const std::vector<std::string>& names);
absl::Status ResetState(const Program& program, VariableStore& store,
                        const std::vector<std::string>& names);
// Changes all of them or none.
absl::Status SetState(const Program& program, VariableStore& store, const NamedTensors& values);

// A variable's value is kept while some model claims it, so a replaced model's last requests still
// find theirs. Claiming warns of the values that this program will not take over.
void ClaimState(const Program& program, VariableStore& store);
void ReleaseState(const Program& program, VariableStore& store);

// With nothing to save, the file is removed.
absl::Status SaveState(VariableStore& store, const std::filesystem::path& file);
// No file is no error, but a damaged one is: starting afresh would silently lose what it held.
absl::Status RestoreState(VariableStore& store, const std::filesystem::path& file);

}  // namespace quern
