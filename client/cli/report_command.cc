#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/memory_chart.h"
#include "client/cli/report_style.h"

namespace quern::cli {
namespace {

Html Plain(std::string_view tag, const Html& content) { return Html::Tag(tag, {}, content); }

Html Number(std::string_view tag, const std::string& text) {
  return Html::Tag(tag, {{"class", "number"}}, text);
}

Html Totals(const v1::PlanModelResponse& plan, const v1::Profile& profile) {
  const auto total = [](const char* name, const std::string& value) {
    return Plain("div", Plain("dt", name) + Plain("dd", value));
  };
  return Plain("dl", total("Time", FormatSeconds(profile.seconds())) +
                         total("Steps", absl::StrCat(plan.steps_size())) +
                         total("Arena", FormatBytes(plan.arena_bytes())) +
                         total("Its lower bound", FormatBytes(plan.lower_bound_bytes())) +
                         total("Weights", FormatBytes(plan.weight_bytes())) +
                         total("Packed weights", FormatBytes(plan.packed_weight_bytes())));
}

Html MemorySection(const v1::PlanModelResponse& plan) {
  const auto key = [](const char* kind, const char* meaning) {
    return Html::Tag("span", {{"class", absl::StrCat("key ", kind)}}, meaning);
  };
  return Plain("h2", "Memory plan") +
         Plain("p", "Offsets in the arena. Point at a box for its name." +
                        key("activation", "activation") + key("in-place", "written in place") +
                        key("workspace", "workspace")) +
         MemoryChart(plan);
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
  for (int step = 0; step < profile.nodes_size(); ++step) {
    const v1::NodeProfile& node = profile.nodes(step);
    const std::string width =
        absl::StrFormat("width:%.1f%%", 100 * node.share() / costliest->share());
    const Html content =
        Plain("summary", Number("span", absl::StrCat(step)) + Plain("span", node.name()) +
                             Plain("span", absl::StrJoin(node.operators(), " + ")) +
                             Plain("span", node.algorithm()) +
                             Number("span", FormatSeconds(node.seconds())) +
                             Number("span", absl::StrFormat("%.1f%%", 100 * node.share())) +
                             Html::Tag("span", {{"class", "bar"}, {"style", width}})) +
        Candidates(node);
    section += &node == &*costliest ? Html::Tag("details", {{"open", ""}}, content)
                                    : Plain("details", content);
  }
  return section;
}

Html Page(const std::string& model, const v1::PlanModelResponse& plan, const v1::Profile& profile) {
  std::string about = absl::StrCat("On ", plan.device(), ", for ", plan.shapes(), ".");
  if (plan.later_stages() > 0) {
    absl::StrAppend(&about, " Later stages, which are planned during a run and are not shown: ",
                    plan.later_stages(), ".");
  }
  return Html::Verbatim("<!doctype html>\n") +
         Html::Tag(
             "html", {{"lang", "en"}},
             Plain("head", Html::Verbatim(kReportHead) + Plain("title", model + " - Quern")) +
                 Plain("body", Plain("h1", model) + Plain("p", about) + Totals(plan, profile) +
                                   MemorySection(plan) + LayersSection(profile)));
}

}  // namespace

absl::Status Report(const Session& session, const std::string& model, const std::string& shapes,
                    const std::string& file) {
  v1::ProfileModelRequest measure;
  measure.set_model_name(model);
  measure.set_shapes(shapes);
  v1::Profile profile;
  {
    ProgressLine line;
    ABSL_ASSIGN_OR_RETURN(profile, session.client.Profile(measure, ShowOn(line)));
  }
  v1::PlanModelRequest describe;
  describe.set_model_name(model);
  describe.set_shapes(shapes);
  ABSL_ASSIGN_OR_RETURN(const v1::PlanModelResponse plan, session.client.Plan(describe));
  return Deliver(session, file, Page(model, plan, profile).markup());
}

}  // namespace quern::cli
