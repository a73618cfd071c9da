// Which request `quern profile`, `plan` and `report` describe.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/client.h"

namespace quern::cli {

// At most one is set. With none, the daemon takes the first signature prepared at load.
struct RequestChoice {
  std::string shapes;
  std::optional<std::string> npz_file;
  bool last = false;
};

absl::StatusOr<v1::ProfileModelRequest> ToProfileRequest(const client::Client& client,
                                                         const std::string& model,
                                                         const RequestChoice& choice);
// For the same model and request.
v1::PlanModelRequest ToPlanRequest(v1::ProfileModelRequest profile);

// Tells the user how to see the stages that a plan or a profile leaves out.
std::string LaterStagesNote(uint32_t later_stages);

}  // namespace quern::cli
