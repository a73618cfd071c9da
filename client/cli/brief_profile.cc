#include "client/cli/brief_profile.h"

#include <algorithm>
#include <map>

#include "absl/strings/escaping.h"
#include "client/cli/advice.h"
#include "client/cli/console.h"
#include "client/cli/profile_totals.h"
#include "client/cli/request_choice.h"

namespace quern::cli {
namespace {

// With 3 lines of totals, 3 headings and 3 blank lines, these rows and two lines for each piece of
// advice make 24.
constexpr size_t kScreenColumns = 100, kOperatorRows = 5, kNodeRows = 4, kAdviceShown = 3;

// Of a byte of UTF-8. Every wide character has three bytes or four, so this is never too few.
size_t ColumnsOf(char byte) {
  const auto value = static_cast<uint8_t>(byte);
  return value >= 0xE0 ? 2 : (value & 0xC0) != 0x80;
}

// How many bytes of the range fit in `columns`.
size_t BytesThatFit(const auto& begin, const auto& end, size_t columns) {
  size_t used = 0;
  return std::find_if(begin, end, [&](char c) { return (used += ColumnsOf(c)) > columns; }) - begin;
}

// Cuts out the middle, since exported names tend to differ at their ends.
std::string Shorten(std::string_view name, size_t columns) {
  std::string text = Printable(name);
  if (BytesThatFit(text.begin(), text.end(), columns) == text.size()) return text;
  const size_t head_columns = (columns - 3) / 2;
  size_t tail = text.size() - BytesThatFit(text.rbegin(), text.rend(), columns - 3 - head_columns);
  while (tail < text.size() && ColumnsOf(text[tail]) == 0) ++tail;
  return absl::StrCat(text.substr(0, BytesThatFit(text.begin(), text.end(), head_columns)), "...",
                      text.substr(tail));
}

// A table pads by characters, so a cell that is not the last must hold no wide ones.
std::string ShortenAsAscii(std::string_view name, size_t columns) {
  return Shorten(absl::CHexEscape(name), columns);
}

void PrintBriefTotals(const v1::Profile& profile) {
  const auto counted = [](size_t count, const char* noun) {
    return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
  };
  const size_t stages = StageCount(profile);
  const std::string total = absl::StrCat(
      "Total ", FormatSeconds(profile.seconds()), " in ", counted(profile.nodes_size(), "node"),
      stages > 1 ? absl::StrCat(" and ", stages, " stages") : "", ", for ");
  PrintLine(total + Shorten(profile.shapes(), kScreenColumns - total.size()));
  PrintLine(absl::StrCat(
      "Reference kernels ", FormatShare(ShareOf(profile, &v1::NodeProfile::on_reference_kernel)),
      " of that. Planning ", FormatSeconds(profile.planning_seconds()), " more, or ",
      FormatShare(PlanningShare(profile)), " of a first request."));
  if (profile.later_stages() > 0) PrintLine(LaterStagesNote(profile.later_stages()));
}

void PrintCostliestOperators(const v1::Profile& profile) {
  struct Total {
    std::string name;
    double seconds = 0, share = 0;
    int nodes = 0;
  };
  std::map<std::string, Total> by_name;
  for (const v1::NodeProfile& node : profile.nodes()) {
    const std::string name = MainOperator(node);
    Total& total = by_name[name];
    total = {name, total.seconds + node.seconds(), total.share + node.share(), total.nodes + 1};
  }
  std::vector<Total> totals;
  totals.reserve(by_name.size());
  for (const auto& [name, total] : by_name) totals.push_back(total);
  std::ranges::stable_sort(totals, std::greater(), &Total::seconds);
  if (totals.size() > kOperatorRows) {
    Total rest{absl::StrCat(totals.size() - kOperatorRows + 1, " others")};
    for (; totals.size() >= kOperatorRows; totals.pop_back()) {
      rest.seconds += totals.back().seconds;
      rest.share += totals.back().share;
      rest.nodes += totals.back().nodes;
    }
    totals.push_back(rest);
  }
  std::vector<Row> rows = {{">SHARE", ">TIME", ">NODES", "OPERATOR"}};
  for (const Total& total : totals) {
    rows.push_back({FormatShare(total.share), FormatSeconds(total.seconds),
                    absl::StrCat(total.nodes), Shorten(total.name, 60)});
  }
  PrintTable(std::move(rows));
}

void PrintCostliestNodes(const v1::Profile& profile) {
  std::vector<const v1::NodeProfile*> nodes;
  for (const v1::NodeProfile& node : profile.nodes()) nodes.push_back(&node);
  std::ranges::stable_sort(nodes, std::greater(), &v1::NodeProfile::seconds);
  nodes.resize(std::min(nodes.size(), kNodeRows));
  std::vector<Row> rows = {{">SHARE", ">TIME", "OPERATOR", "ALGORITHM"}};
  for (const v1::NodeProfile* node : nodes) {
    rows.push_back({FormatShare(node->share()), FormatSeconds(node->seconds()),
                    ShortenAsAscii(MainOperator(*node), 18),
                    ShortenAsAscii(node->algorithm(), 30)});
  }
  // The names get the columns that the other cells and their gaps leave.
  size_t room = kScreenColumns;
  for (size_t column = 0; column < rows[0].size(); ++column) {
    const auto width = [&](const Row& row) { return row[column].size(); };
    room -= width(*std::ranges::max_element(rows, {}, width)) + 2;
  }
  rows[0].emplace_back("NODE");
  for (size_t i = 0; i < nodes.size(); ++i) {
    const uint64_t runs = nodes[i]->runs();
    rows[i + 1].push_back(Shorten(
        runs > 1 ? absl::StrCat(nodes[i]->name(), " (", runs, " runs)") : nodes[i]->name(), room));
  }
  PrintTable(std::move(rows));
}

void PrintAdvice(const v1::Profile& profile) {
  std::vector<Advice> advice = Advise(profile);
  advice.resize(std::min(advice.size(), kAdviceShown));
  PrintLine("What to try");
  for (const Advice& item : advice) {
    PrintLine(Shorten("- " + item.finding, kScreenColumns));
    PrintLine(Shorten("  " + item.remedy, kScreenColumns));
  }
}

}  // namespace

void PrintBriefProfile(const v1::Profile& profile) {
  PrintBriefTotals(profile);
  for (const auto print : {PrintCostliestOperators, PrintCostliestNodes, PrintAdvice}) {
    PrintLine("");
    print(profile);
  }
}

}  // namespace quern::cli
