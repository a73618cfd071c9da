#include "server/engine/signature.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace quern {
namespace {

// Reads one "name=extents". Names may hold any character, so they are matched, not split off.
absl::Status ConsumeShape(std::string_view& text, const Graph& graph, Signature& signature) {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::string& name = graph.values[graph.inputs[i]].name;
    names.push_back(name);
    if (!absl::ConsumePrefix(&text, name + "=")) continue;
    const std::string_view extents = text.substr(0, text.find_first_of(" ;"));
    text.remove_prefix(extents.size());
    signature[i].clear();
    for (std::string_view extent :
         absl::StrSplit(extents, absl::ByAnyChar(",x"), absl::SkipEmpty())) {
      if (!absl::SimpleAtoi(extent, &signature[i].emplace_back()) || signature[i].back() < 0) {
        return InvalidArgument("expected extents such as 1,3,224,224 for '", name, "', got '",
                               extents, "'");
      }
    }
    return absl::OkStatus();
  }
  return InvalidArgument("expected NAME=EXTENTS for one of the inputs ", absl::StrJoin(names, ", "),
                         ", got '", text, "'");
}

}  // namespace

Signature DefaultSignature(const Graph& graph) {
  Signature signature;
  for (ValueId input : graph.inputs) {
    Dims& shape = signature.emplace_back(graph.values[input].type.shape);
    if (!shape.empty() && shape[0] == kOpen) shape[0] = 1;
  }
  return signature;
}

std::vector<Signature> GuessSignatures(const Graph& graph) {
  constexpr double kMaxElements = 1 << 20;
  std::vector<Signature> guesses;
  // The first suits most images and sequences, and the second networks that shrink an image far.
  for (int64_t extent : {32, 224, 4, 1}) {
    for (int64_t batch : {int64_t{1}, extent}) {
      Signature guess;
      double open_elements = 0;
      for (ValueId input : graph.inputs) {
        Dims& shape = guess.emplace_back(graph.values[input].type.shape);
        if (IsStatic(std::span(shape))) continue;
        if (shape[0] == kOpen) shape[0] = batch;
        std::ranges::replace(shape, kOpen, extent);
        open_elements +=
            std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
      }
      if ((extent == 1 || open_elements <= kMaxElements) && std::ranges::count(guesses, guess) == 0)
        guesses.push_back(std::move(guess));
    }
  }
  return guesses;
}

bool IsStatic(const Signature& signature) {
  return std::ranges::all_of(signature,
                             [](const Dims& shape) { return IsStatic(std::span(shape)); });
}

absl::StatusOr<std::vector<Signature>> ParseSignatures(std::string_view text, const Graph& graph) {
  std::vector<Signature> signatures;
  for (bool begun = false; !text.empty();) {
    if (absl::ConsumePrefix(&text, ";")) {
      begun = false;
    } else if (!absl::ConsumePrefix(&text, " ")) {
      if (!std::exchange(begun, true)) signatures.push_back(DefaultSignature(graph));
      ABSL_RETURN_IF_ERROR(ConsumeShape(text, graph, signatures.back()));
    }
  }
  return signatures;
}

std::string FormatSignature(const Signature& signature, const Graph& graph) {
  std::vector<std::string> parts;
  parts.reserve(signature.size());
  for (size_t i = 0; i < signature.size(); ++i) {
    parts.push_back(
        absl::StrCat(graph.values[graph.inputs[i]].name, "=", absl::StrJoin(signature[i], ",")));
  }
  return absl::StrJoin(parts, " ");
}

}  // namespace quern
