#include <algorithm>
#include <filesystem>
#include <fstream>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"

namespace quern::cli {
namespace {

// A model's name may look like a file's, as "resnet.v2" does.
bool MeansFile(const Session& session, const std::filesystem::path& argument) {
  if (argument.has_parent_path()) return true;
  if (!argument.has_extension()) return false;
  const absl::Status model = session.client.Metadata(argument.string()).status();
  return absl::IsNotFound(model) || (!model.ok() && std::ifstream(argument).is_open());
}

void PrintTensors(const v1::PlanModelResponse& plan) {
  std::vector<Row> rows = {
      {"TENSOR", "TYPE", "DEVICE", "STORAGE", ">OFFSET", ">BUFFER", "STEPS", "ALIAS OF"}};
  for (const v1::PlannedTensor& tensor : plan.tensors()) {
    const v1::PlannedBuffer& buffer = plan.buffers(static_cast<int>(tensor.buffer()));
    rows.push_back(
        {tensor.name(),
         absl::StrCat(tensor.data_type(), "[", absl::StrJoin(tensor.shape(), ","), "]"),
         buffer.device(), absl::AsciiStrToLower(v1::PlannedBuffer::Storage_Name(buffer.storage())),
         absl::StrCat(tensor.offset()), FormatBytes(buffer.bytes()),
         tensor.first_step() < 0 ? "-" : absl::StrCat(tensor.first_step(), "-", tensor.last_step()),
         tensor.alias_of()});
  }
  PrintTable(std::move(rows));
}

void PrintSteps(const v1::PlanModelResponse& plan) {
  std::vector<Row> rows = {{">STEP", "NODE", "OPERATORS", "DEVICE", "ALGORITHM", ">WORKSPACE"}};
  for (const v1::PlannedStep& step : plan.steps()) {
    rows.push_back({absl::StrCat(rows.size() - 1), step.name(),
                    absl::StrJoin(step.operators(), "+"), step.device(), step.algorithm(),
                    FormatBytes(step.workspace_bytes())});
  }
  PrintTable(std::move(rows));
}

}  // namespace

absl::Status Plan(const Session& session, const std::string& model_or_file,
                  const std::string& shapes, const client::Options& options) {
  v1::PlanModelRequest request;
  request.set_shapes(shapes);
  request.mutable_options()->insert(options.begin(), options.end());
  if (MeansFile(session, model_or_file)) {
    request.set_file_name(std::filesystem::path(model_or_file).filename().string());
    ABSL_ASSIGN_OR_RETURN(*request.mutable_file(), ReadFile(model_or_file));
  } else {
    request.set_model_name(model_or_file);
  }
  ABSL_ASSIGN_OR_RETURN(const v1::PlanModelResponse plan, session.client.Plan(request));
  if (session.json) return PrintJson(plan);
  PrintTensors(plan);
  PrintLine("");
  PrintSteps(plan);
  PrintLine("");
  PrintLine(absl::StrCat("Arena ", FormatBytes(plan.arena_bytes()), " (lower bound ",
                         FormatBytes(plan.lower_bound_bytes()), ") on ", plan.device(), " for ",
                         plan.shapes()));
  const auto falls_back = [&](const v1::PlannedStep& step) {
    return step.device() != plan.device();
  };
  if (const int64_t count = std::ranges::count_if(plan.steps(), falls_back); count > 0) {
    PrintLine(absl::StrCat("Steps that fall back to the CPU: ", count, ", with an arena of ",
                           FormatBytes(plan.fallback_arena_bytes())));
  }
  PrintLine(absl::StrCat("Largest workspace ", FormatBytes(plan.workspace_bytes()), "; weights ",
                         FormatBytes(plan.weight_bytes()), ", and ",
                         FormatBytes(plan.packed_weight_bytes()), " packed"));
  if (plan.later_stages() > 0) {
    PrintLine(absl::StrCat("Later stages, which are planned during a run: ", plan.later_stages()));
  }
  return absl::OkStatus();
}

}  // namespace quern::cli
