#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "server/api/http/routes.h"
#include "server/api/inference_messages.h"
#include "server/api/quern_messages.h"
#include "server/engine/system/text.h"
#include "test/fuzz/fixture.h"
#include "test/fuzz/targets.h"

namespace quern::fuzz {

void GrpcRequest(std::string_view bytes) {
  MemoryBudget memory = Daemon().NewRequestMemory();
  // In pieces, as it would arrive.
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()), 7);
  const api::InferMessage message = api::InferMessage::Parse(stream, std::ssize(bytes), memory);
  api::InferCall(Daemon(), message, memory, PatientCaller(), {.may_block = true})
      .Finish()
      .IgnoreError();
}

void RestRequest(std::string_view bytes) {
  const std::vector<std::string_view> lines = absl::StrSplit(bytes, absl::MaxSplits('\n', 4));
  // The server refuses other paths before it routes them.
  if (lines.size() < 5 || AsUtf8(lines[1]) != lines[1]) return;
  api::Core& core = Daemon();
  MemoryBudget memory = core.NewRequestMemory();
  api::ServeRoute(core, {lines[0], lines[1], lines[4], std::string(lines[2]), std::string(lines[3]),
                         PatientCaller(), memory});
  if (api::RoleForRoute(lines[0], lines[1]).value_or(api::Role::kUser) != api::Role::kAdministrator)
    return;
  for (const std::shared_ptr<Model>& model : core.models.Models())
    CHECK_OK(core.models.Unload(model->name()));
  for (const auto& [name, reason] : core.models.Unavailable())
    CHECK_OK(core.models.Reload(name, std::nullopt, {}));
}

void OperatorProfile(std::string_view bytes) {
  v1::ProfileOperatorRequest request;
  if (!request.ParseFromString(bytes)) return;
  const absl::StatusOr<v1::Profile> profile = api::Profile(Daemon().models, request, {});
  if (!profile.ok()) return;
  for (const v1::NodeProfile& node : profile->nodes()) {
    for (const v1::CandidateProfile& candidate : node.candidates()) {
      CHECK(!candidate.rejection().starts_with("gave a wrong answer"))
          << candidate.name() << " on " << node.problem() << ": " << candidate.rejection();
    }
  }
}

}  // namespace quern::fuzz
