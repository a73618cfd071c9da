#include <algorithm>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/brief_profile.h"
#include "client/cli/commands.h"
#include "client/cli/profile_totals.h"
#include "client/cli/trace.h"

namespace quern::cli {
namespace {

absl::Status ParseOperand(std::string_view text, v1::ProfileOperatorRequest::Operand& operand) {
  const auto mistake = [&] {
    return Mistake("expected an input such as 1,3,8,8 or const:int8:16,3,3,3, got '", text, "'");
  };
  std::vector<std::string_view> parts = absl::StrSplit(text, ':');
  for (std::string_view extent :
       absl::StrSplit(parts.back(), absl::ByAnyChar(",x"), absl::SkipEmpty())) {
    int64_t value = 0;
    if (!absl::SimpleAtoi(extent, &value) || value < 0) return mistake();
    operand.add_shape(value);
  }
  parts.pop_back();
  v1::DataType type = v1::FLOAT32;
  for (std::string_view part : parts) {
    if (part == "const") {
      operand.set_constant(true);
    } else if (!v1::DataType_Parse(absl::AsciiStrToUpper(part), &type)) {
      return mistake();
    }
  }
  operand.set_data_type(type);
  return absl::OkStatus();
}

// The daemon knows each attribute's type, and takes integers where it wants floats.
absl::Status ParseAttribute(std::string_view text, v1::Attribute& attribute) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, absl::MaxSplits('=', 1));
  if (parts.size() != 2)
    return Mistake("expected an attribute such as strides=2,2, got '", text, "'");
  attribute.set_name(parts[0]);
  const std::vector<std::string_view> items = absl::StrSplit(parts[1], ',', absl::SkipEmpty());
  for (std::string_view item : items) {
    if (int64_t value = 0; absl::SimpleAtoi(item, &value)) attribute.add_ints(value);
    if (double value = 0; absl::SimpleAtod(item, &value)) attribute.add_floats(value);
  }
  if (attribute.ints_size() == std::ssize(items)) {
    attribute.clear_floats();
    return absl::OkStatus();
  }
  attribute.clear_ints();
  if (attribute.floats_size() != std::ssize(items)) {
    attribute.clear_floats();
    attribute.set_text(parts[1]);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Profile> Measure(const client::Client& client,
                                    const ProfileArguments& arguments) {
  ProgressLine line;
  if (arguments.op.empty()) {
    if (arguments.model.empty()) return Mistake("expected a model's name, or --op");
    ABSL_ASSIGN_OR_RETURN(const v1::ProfileModelRequest request,
                          ToProfileRequest(client, arguments.model, arguments.request));
    return client.Profile(request, ShowOn(line));
  }
  v1::ProfileOperatorRequest request;
  request.set_op(arguments.op);
  request.mutable_options()->insert(arguments.options.begin(), arguments.options.end());
  for (const std::string& text : arguments.operands)
    ABSL_RETURN_IF_ERROR(ParseOperand(text, *request.add_inputs()));
  for (const std::string& text : arguments.attributes) {
    ABSL_RETURN_IF_ERROR(ParseAttribute(text, *request.add_attributes()));
  }
  return client.Profile(request, ShowOn(line));
}

void PrintCandidates(const v1::NodeProfile& node) {
  std::vector<Row> rows = {
      {"", "PLUGIN", "CANDIDATE", "CATEGORY", ">WORKSPACE", ">TIME", "ATTRIBUTES", "REJECTED"}};
  for (const v1::CandidateProfile& candidate : node.candidates()) {
    rows.push_back({candidate.chosen() ? "*" : "", candidate.plugin(), candidate.name(),
                    candidate.category(), FormatBytes(candidate.workspace_bytes()),
                    candidate.has_seconds() ? FormatSeconds(candidate.seconds()) : "-",
                    absl::AsciiStrToLower(absl::StrJoin(candidate.attributes(), ",")),
                    candidate.rejection()});
  }
  PrintTable(std::move(rows), "  ");
}

// Nodes with the same problem and choice share a table.
void PrintAllCandidates(const v1::Profile& profile) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> names;
  for (const v1::NodeProfile& node : profile.nodes())
    names[{node.problem(), node.algorithm()}].push_back(node.name());
  for (const v1::NodeProfile& node : profile.nodes()) {
    const auto sharing = names.extract({node.problem(), node.algorithm()});
    if (sharing.empty() || node.candidates().empty()) continue;
    PrintLine(absl::StrJoin(sharing.mapped(), ", "));
    PrintLine("  " + node.problem());
    PrintCandidates(node);
    PrintLine("");
  }
}

void PrintNodes(const v1::Profile& profile) {
  std::vector<Row> rows = {{">STAGE", ">RUNS", "NODE", "OPERATORS", "DEVICE", "ALGORITHM",
                            "PRECISION", ">TIME", ">SHARE", ">GFLOP/S", "WHY"}};
  for (const v1::NodeProfile& node : profile.nodes()) {
    rows.push_back({absl::StrCat(node.stage()), absl::StrCat(node.runs()), node.name(),
                    absl::StrJoin(node.operators(), "+"), node.device(), node.algorithm(),
                    node.precision(), FormatSeconds(node.seconds()), FormatShare(node.share()),
                    absl::StrFormat("%.1f", node.gflops()), node.reason()});
  }
  if (!HasStagesOrLoops(profile)) {
    for (Row& row : rows) row.erase(row.begin(), row.begin() + 2);
  }
  PrintTable(std::move(rows));
  PrintLine(absl::StrCat("Total ", FormatSeconds(profile.seconds()), " for ", profile.shapes()));
  if (profile.planning_seconds() > 0) {
    PrintLine(absl::StrCat("Planning ", FormatSeconds(profile.planning_seconds()),
                           " more, in the first request with these shapes"));
  }
  if (profile.later_stages() > 0) PrintLine(LaterStagesNote(profile.later_stages()));
}

}  // namespace

absl::Status Profile(const Session& session, const ProfileArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const v1::Profile profile, Measure(session.client, arguments));
  if (!arguments.trace_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::string trace, ToJson(TraceOf(profile)));
    ABSL_RETURN_IF_ERROR(WriteFile(arguments.trace_file, trace));
  }
  if (session.json) return PrintJson(profile);
  if (arguments.brief) {
    PrintBriefProfile(profile);
  } else {
    PrintAllCandidates(profile);
    PrintNodes(profile);
  }
  return absl::OkStatus();
}

}  // namespace quern::cli
