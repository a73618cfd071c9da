#include <algorithm>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/memory_chart.h"
#include "client/cli/profile_totals.h"
#include "client/cli/report_style.h"

namespace quern::cli {
namespace {

Html Plain(std::string_view tag, const Html& content) { return Html::Tag(tag, {}, content); }

Html Number(std::string_view tag, const std::string& text) {
  return Html::Tag(tag, {{"class", "number"}}, text);
}

Html Figure(const char* name, const std::string& value) {
  return Plain("div", Plain("dt", name) + Plain("dd", value));
}

Html MemoryFigures(const v1::PlanModelResponse& plan) {
  return Figure("Steps", absl::StrCat(plan.steps_size())) +
         Figure("Arena", FormatBytes(plan.arena_bytes())) +
         Figure("Its lower bound", FormatBytes(plan.lower_bound_bytes())) +
         Figure("Weights", FormatBytes(plan.weight_bytes())) +
         Figure("Packed weights", FormatBytes(plan.packed_weight_bytes()));
}

// Stages may share weights, so their memory is given with each and is not summed.
Html Totals(const v1::PlanModelResponse& plan, const v1::Profile& profile) {
  return Plain("dl", Figure("Time", FormatSeconds(profile.seconds())) +
                         Figure("Planning", FormatSeconds(profile.planning_seconds())) +
                         (plan.later_plans().empty()
                              ? MemoryFigures(plan)
                              : Figure("Stages", absl::StrCat(plan.later_plans_size() + 1))));
}

Html StageHeading(int64_t stage) { return Plain("h3", absl::StrCat("Stage ", stage)); }

Html StagesLeftOut(uint32_t count) {
  return count > 0 ? Plain("p", LaterStagesNote(count)) : Html();
}

Html MemorySection(const v1::PlanModelResponse& plan) {
  const auto key = [](const char* kind, const char* meaning) {
    return Html::Tag("span", {{"class", absl::StrCat("key ", kind)}}, meaning);
  };
  Html section =
      Plain("h2", "Memory plan") +
      Plain("p", "Offsets in the arena. Point at a box for its name." +
                     key("activation", "activation") + key("in-place", "written in place") +
                     key("workspace", "workspace"));
  for (int i = 0; i <= plan.later_plans_size(); ++i) {
    const v1::PlanModelResponse& stage = i == 0 ? plan : plan.later_plans(i - 1);
    if (!plan.later_plans().empty()) section += StageHeading(i) + Plain("dl", MemoryFigures(stage));
    section += MemoryChart(stage);
  }
  return section + StagesLeftOut(plan.later_stages());
}

std::string Verdict(const v1::NodeProfile& node, const v1::CandidateProfile& candidate) {
  if (candidate.chosen()) return "chosen: " + node.reason();
  if (!candidate.rejection().empty()) return candidate.rejection();
  const auto winner = std::ranges::find_if(node.candidates(), &v1::CandidateProfile::chosen);
  if (winner == node.candidates().end() || winner->seconds() == 0) return "not chosen";
  const double ratio = candidate.seconds() / winner->seconds();
  return absl::StrFormat("%s%.2f times as long", ratio < 1 ? "not chosen, though now " : "", ratio);
}

Html Candidates(const v1::NodeProfile& node) {
  if (node.candidates().empty()) return Plain("div", Plain("p", "It has no candidates."));
  std::vector<v1::CandidateProfile> ranked(node.candidates().begin(), node.candidates().end());
  std::ranges::stable_sort(ranked, {}, [](const v1::CandidateProfile& candidate) {
    return std::tuple(!candidate.chosen(), !candidate.has_seconds(), candidate.seconds());
  });
  Html rows = Plain("tr", Plain("th", "Candidate") + Number("th", "Alone") +
                              Number("th", "Workspace") + Plain("th", "Verdict"));
  for (const v1::CandidateProfile& candidate : ranked) {
    rows += Html::Tag(
        "tr", {{"class", candidate.chosen() ? "chosen" : "other"}},
        Plain("td", candidate.plugin() + "/" + candidate.name()) +
            Number("td", candidate.has_seconds() ? FormatSeconds(candidate.seconds()) : "") +
            Number("td", FormatBytes(candidate.workspace_bytes())) +
            Plain("td", Verdict(node, candidate)));
  }
  return Plain("div", Plain("p", node.problem()) + Plain("table", rows));
}

Html LayersSection(const v1::Profile& profile) {
  Html section =
      Plain("h2", "Time per layer") + Plain("p", "Click a layer for its candidates.") +
      Html::Tag("div", {{"class", "heading"}},
                Number("span", "Step") + Plain("span", "Layer") + Plain("span", "Operators") +
                    Plain("span", "Algorithm") + Number("span", "Time") + Number("span", "Share"));
  const auto costliest = std::ranges::max_element(profile.nodes(), {}, &v1::NodeProfile::seconds);
  const bool has_stages = StageCount(profile) > 1;
  std::map<uint32_t, int> next_steps;
  for (int i = 0; i < profile.nodes_size(); ++i) {
    const v1::NodeProfile& node = profile.nodes(i);
    if (has_stages && (i == 0 || profile.nodes(i - 1).stage() != node.stage()))
      section += StageHeading(node.stage());
    // The numbers are those of the stage's chart, in which the host's nodes have no step.
    const std::string step =
        node.algorithm() == "host" ? "" : absl::StrCat(next_steps[node.stage()]++);
    const std::string runs = node.runs() > 1 ? absl::StrCat(" (", node.runs(), " runs)") : "";
    const std::string width = absl::StrFormat(
        "width:%.1f%%", node.share() > 0 ? 100 * node.share() / costliest->share() : 0);
    const Html content =
        Plain("summary", Number("span", step) + Plain("span", node.name() + runs) +
                             Plain("span", absl::StrJoin(node.operators(), " + ")) +
                             Plain("span", node.algorithm()) +
                             Number("span", FormatSeconds(node.seconds())) +
                             Number("span", FormatShare(node.share())) +
                             Html::Tag("span", {{"class", "bar"}, {"style", width}})) +
        Candidates(node);
    section += &node == &*costliest ? Html::Tag("details", {{"open", ""}}, content)
                                    : Plain("details", content);
  }
  return section + StagesLeftOut(profile.later_stages());
}

Html Page(const std::string& model, const v1::PlanModelResponse& plan, const v1::Profile& profile) {
  const std::string about = absl::StrCat("On ", plan.device(), ", for ", plan.shapes(), ".");
  return Html::Verbatim("<!doctype html>\n") +
         Html::Tag(
             "html", {{"lang", "en"}},
             Plain("head", Html::Verbatim(kReportHead) + Plain("title", model + " - Quern")) +
                 Plain("body", Plain("h1", model) + Plain("p", about) + Totals(plan, profile) +
                                   MemorySection(plan) + LayersSection(profile)));
}

}  // namespace

absl::Status Report(const Session& session, const std::string& model, const RequestChoice& request,
                    const std::string& file) {
  ABSL_ASSIGN_OR_RETURN(v1::ProfileModelRequest measure,
                        ToProfileRequest(session.client, model, request));
  v1::Profile profile;
  {
    ProgressLine line;
    ABSL_ASSIGN_OR_RETURN(profile, session.client.Profile(measure, ShowOn(line)));
  }
  ABSL_ASSIGN_OR_RETURN(const v1::PlanModelResponse plan,
                        session.client.Plan(ToPlanRequest(std::move(measure))));
  return Deliver(session, file, Page(model, plan, profile).markup());
}

}  // namespace quern::cli
