#include "server/models/servable/state_pairs.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace quern {
namespace {

// What the pattern's star stands for in the name. Absent if they do not match.
std::optional<std::string_view> MatchStar(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return pattern == name ? std::optional<std::string_view>("") : std::nullopt;
  const bool matches = absl::ConsumePrefix(&name, pattern.substr(0, star)) &&
                       absl::ConsumeSuffix(&name, pattern.substr(star + 1));
  return matches ? std::optional(name) : std::nullopt;
}

absl::Status AddMatchingPairs(std::string_view item, const Graph& graph,
                              std::vector<StatePair>& pairs) {
  auto [input, output] =
      std::pair<std::string_view, std::string_view>(absl::StrSplit(item, absl::MaxSplits('=', 1)));
  input = absl::StripAsciiWhitespace(input);
  output = absl::StripAsciiWhitespace(output);
  const int64_t stars = std::ranges::count(input, '*');
  if (stars > 1 || (item.find('=') != std::string_view::npos &&
                    (output.empty() || std::ranges::count(output, '*') != stars)))
    return InvalidArgument(
        "expected INPUT=OUTPUT or INPUT, with one * in each name or in neither, got '", item, "'");
  const size_t before = pairs.size();
  for (ValueId id : graph.inputs) {
    const std::string& name = graph.values[id].name;
    if (const std::optional<std::string_view> part = MatchStar(input, name))
      pairs.push_back({name, absl::StrReplaceAll(output, {{"*", *part}})});
  }
  return pairs.size() > before ? absl::OkStatus()
                               : InvalidArgument("'", input, "' matches no input");
}

}  // namespace

absl::StatusOr<std::vector<StatePair>> FindStatePairs(const inference::ModelConfig& config,
                                                      std::string_view option, const Graph& graph) {
  std::vector<StatePair> pairs;
  for (const inference::ModelSequenceBatching::State& state : config.sequence_batching().state()) {
    if (state.output_name().empty())
      return InvalidArgument("state '", state.input_name(), "' has no output_name");
    pairs.push_back({state.input_name(), state.output_name(), state});
  }
  for (const std::string_view item :
       absl::StrSplit(option, absl::ByAnyChar(",;"), absl::SkipWhitespace()))
    ABSL_RETURN_IF_ERROR(AddMatchingPairs(item, graph, pairs)).SetPrepend() << "option 'state': ";
  std::set<std::string_view> inputs, outputs;
  for (const StatePair& pair : pairs) {
    if (!inputs.insert(pair.input).second)
      return InvalidArgument("input '", pair.input, "' belongs to two states");
    if (!pair.output.empty() && !outputs.insert(pair.output).second)
      return InvalidArgument("output '", pair.output, "' belongs to two states");
  }
  return pairs;
}

std::set<std::string> OutputsOf(std::span<const StatePair> pairs) {
  std::set<std::string> names;
  for (const StatePair& pair : pairs) names.insert(pair.output);
  return names;
}

}  // namespace quern
