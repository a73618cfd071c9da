#include <algorithm>
#include <filesystem>
#include <fstream>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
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

void PrintCrossings(const v1::PlanModelResponse& plan) {
  std::vector<Row> rows = {{"CROSSING", ">BYTES", "REASON"}};
  for (const v1::PlannedStep& step : plan.steps()) {
    if (step.transfer_bytes() > 0)
      rows.push_back({step.name(), FormatBytes(step.transfer_bytes()), step.transfer_reason()});
  }
  if (rows.size() == 1) return;
  PrintTable(std::move(rows));
  PrintLine("");
}

void PrintStage(const v1::PlanModelResponse& plan) {
  PrintTensors(plan);
  PrintLine("");
  PrintSteps(plan);
  PrintLine("");
  PrintCrossings(plan);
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
}

void PrintDump(const v1::PassDump& dump) {
  PrintLine(absl::StrCat("After pass ", dump.pass()));
  // The indent keeps a name with a line break in it from passing for a heading.
  for (std::string_view line : absl::StrSplit(dump.graph(), '\n', absl::SkipEmpty()))
    PrintLine(absl::StrCat("  ", line));
  PrintLine("");
}

absl::StatusOr<v1::PlanModelRequest> PlanRequestFor(const Session& session,
                                                    const PlanArguments& arguments) {
  const std::string& target = arguments.model_or_file;
  if (!MeansFile(session, target)) {
    if (!arguments.dump_passes.empty())
      return Mistake("--dump-passes needs a file, since a loaded model's passes have already run");
    ABSL_ASSIGN_OR_RETURN(v1::ProfileModelRequest request,
                          ToProfileRequest(session.client, target, arguments.request));
    return ToPlanRequest(std::move(request));
  }
  if (arguments.request.npz_file || arguments.request.last)
    return Mistake("--request and --last need a loaded model, and '", target, "' is not one");
  v1::PlanModelRequest request;
  request.set_file_name(std::filesystem::path(target).filename().string());
  ABSL_ASSIGN_OR_RETURN(*request.mutable_file(), ReadFile(target));
  request.set_shapes(arguments.request.shapes);
  request.set_dump_passes(arguments.dump_passes);
  return request;
}

}  // namespace

absl::Status Plan(const Session& session, const PlanArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(v1::PlanModelRequest request, PlanRequestFor(session, arguments));
  request.mutable_options()->insert(arguments.options.begin(), arguments.options.end());
  ABSL_ASSIGN_OR_RETURN(const v1::PlanModelResponse plan, session.client.Plan(request));
  if (session.json) return PrintJson(plan);
  for (const v1::PassDump& dump : plan.dumps()) PrintDump(dump);
  if (!plan.later_plans().empty()) PrintLine("Stage 0");
  PrintStage(plan);
  for (int i = 0; i < plan.later_plans_size(); ++i) {
    PrintLine("");
    PrintLine(absl::StrCat("Stage ", i + 1));
    PrintStage(plan.later_plans(i));
  }
  if (plan.later_stages() > 0) PrintLine(LaterStagesNote(plan.later_stages()));
  return absl::OkStatus();
}

}  // namespace quern::cli
