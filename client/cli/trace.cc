#include "client/cli/trace.h"

#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace quern::cli {

google::protobuf::Struct TraceOf(const v1::Profile& profile) {
  google::protobuf::Struct trace;
  google::protobuf::ListValue& events =
      *(*trace.mutable_fields())["traceEvents"].mutable_list_value();
  using Texts = std::map<std::string, std::string>;
  const auto add = [&](const Texts& texts, const std::map<std::string, double>& numbers,
                       const Texts& arguments) {
    auto& fields = *events.add_values()->mutable_struct_value()->mutable_fields();
    for (const auto& [key, text] : texts) fields[key].set_string_value(text);
    for (const auto& [key, number] : numbers) fields[key].set_number_value(number);
    for (const auto& [key, text] : arguments)
      (*fields["args"].mutable_struct_value()->mutable_fields())[key].set_string_value(text);
  };

  std::map<std::string, double> tracks;
  double microseconds = 0;
  for (const v1::NodeProfile& node : profile.nodes()) {
    const auto [track, is_new] = tracks.try_emplace(node.device(), tracks.size() + 1);
    if (is_new) {
      add({{"ph", "M"}, {"name", "thread_name"}}, {{"pid", 1}, {"tid", track->second}},
          {{"name", node.device()}});
    }
    // Eighths are exact both in binary and in nanoseconds, so rounding makes no slices overlap.
    const double duration = std::ceil(node.seconds() * 8e6) / 8;
    add({{"ph", "X"}, {"name", node.name()}, {"cat", absl::StrJoin(node.operators(), "+")}},
        {{"pid", 1}, {"tid", track->second}, {"ts", microseconds}, {"dur", duration}},
        {{"algorithm", node.algorithm()},
         {"precision", node.precision()},
         {"reason", node.reason()},
         {"problem", node.problem()},
         {"stage", absl::StrCat(node.stage())},
         {"runs", absl::StrCat(node.runs())}});
    microseconds += duration;
  }
  return trace;
}

}  // namespace quern::cli
