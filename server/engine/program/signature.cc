#include "server/engine/program/signature.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/ir/graph_source.h"
#include "server/engine/program/axis_names.h"

namespace quern {
namespace {

bool HasAnyRank(const Value& input) { return input.form.tensors == Form::Tensors::kAny; }

void VisitOpenAxisNames(const Graph& graph,
                        const std::function<void(size_t axis, const std::string&)>& visit) {
  for (ValueId input : graph.inputs) {
    const std::vector<std::string>& names = graph.TraitsOf(input).axis_names;
    for (size_t axis = 0; axis < names.size(); ++axis) {
      if (graph.values[input].type.shape[axis] == kOpen && !names[axis].empty())
        visit(axis, names[axis]);
    }
  }
}

// An axis that `extents` does not settle gets `first` if it is an input's first, and otherwise
// `later`. So does a symbol, by the place where it first stands.
Signature FillOpenAxes(const Graph& graph, AxisExtents extents, int64_t first, int64_t later) {
  VisitOpenAxisNames(graph, [&](size_t axis, const std::string& name) {
    const int64_t extent = axis == 0 ? first : later;
    if (extent != kOpen && SymbolsIn(name) == std::vector{name}) extents.try_emplace(name, extent);
  });
  Signature signature;
  for (ValueId input : graph.inputs) {
    const auto& [names, default_value] = graph.TraitsOf(input);
    Dims& shape = signature.emplace_back(graph.values[input].type.shape);
    if (HasAnyRank(graph.values[input])) shape = {first, later};
    if (default_value) shape = default_value->type().shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != kOpen) continue;
      shape[axis] = EvaluateAxis(axis < names.size() ? names[axis] : "", extents)
                        .value_or(axis == 0 ? first : later);
    }
  }
  return signature;
}

// What one set of shapes says.
struct Statement {
  std::map<size_t, Dims> shapes;
  AxisExtents extents;
};

absl::StatusOr<Dims> ConsumeExtents(std::string_view& text, std::string_view name) {
  const std::string_view extents = text.substr(0, text.find_first_of(" ;"));
  text.remove_prefix(extents.size());
  Dims shape;
  for (std::string_view extent :
       absl::StrSplit(extents, absl::ByAnyChar(",x"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(extent, &shape.emplace_back()) || shape.back() < 0)
      return InvalidArgument("expected extents such as 1,3,224,224 for '", name, "', got '",
                             extents, "'");
  }
  return shape;
}

// Reads one "name=extents". Names may hold any character, so they are matched, not split off.
absl::Status ConsumeItem(std::string_view& text, const Graph& graph, Statement& request) {
  std::vector<std::string_view> inputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::string& name = graph.values[graph.inputs[i]].name;
    inputs.push_back(name);
    if (!absl::ConsumePrefix(&text, name + "=")) continue;
    ABSL_ASSIGN_OR_RETURN(request.shapes[i], ConsumeExtents(text, name));
    return absl::OkStatus();
  }
  std::set<std::string> axes, symbols;
  VisitOpenAxisNames(graph, [&](size_t, const std::string& name) {
    axes.insert(name);
    for (const std::string& symbol : SymbolsIn(name)) symbols.insert(symbol);
  });
  axes.insert(symbols.begin(), symbols.end());
  for (const std::string& name : axes) {
    if (!absl::ConsumePrefix(&text, name + "=")) continue;
    ABSL_ASSIGN_OR_RETURN(const Dims extents, ConsumeExtents(text, name));
    if (extents.size() != 1)
      return InvalidArgument("expected one extent for the axis '", name, "', got ",
                             ToString(extents));
    request.extents[name] = extents[0];
    return absl::OkStatus();
  }
  return InvalidArgument("expected NAME=EXTENTS for one of the inputs ",
                         absl::StrJoin(inputs, ", "), symbols.empty() ? "" : " or the axes ",
                         absl::StrJoin(symbols, ", "), ", got '", text, "'");
}

}  // namespace

Signature DefaultSignature(const Graph& graph) { return FillOpenAxes(graph, {}, 1, kOpen); }

std::vector<Signature> GuessSignatures(const Graph& graph) {
  constexpr double kMaxElements = 1 << 22;
  std::vector<Signature> guesses;
  const Signature known = FillOpenAxes(graph, {}, kOpen, kOpen);
  const auto add = [&](Signature guess, bool is_smallest) {
    double open_elements = 0;
    for (size_t i = 0; i < guess.size(); ++i) {
      if (!IsStatic(std::span(known[i])))
        open_elements +=
            std::accumulate(guess[i].begin(), guess[i].end(), 1.0, std::multiplies<double>());
    }
    if ((is_smallest || open_elements <= kMaxElements) && std::ranges::count(guesses, guess) == 0)
      guesses.push_back(std::move(guess));
  };
  // The first suits most images and sequences, and the second networks that shrink an image far.
  for (int64_t extent : {32, 224, 4, 1, 512}) {
    for (int64_t batch : {int64_t{1}, extent})
      add(FillOpenAxes(graph, {}, batch, extent), extent == 1);
  }
  // A cache of past tokens may be empty, and the other lengths are then equal.
  constexpr size_t kMaxEmptyAxes = 4;
  std::set<std::string> emptied;
  VisitOpenAxisNames(graph, [&](size_t axis, const std::string& name) {
    if (axis > 0 && emptied.size() < kMaxEmptyAxes && emptied.insert(name).second)
      add(FillOpenAxes(graph, {{name, 0}}, 1, 32), /*is_smallest=*/false);
  });
  for (const Dims& shape : {Dims{1, 3, 32, 32}, Dims{1, 32, 32}, Dims{32}}) {
    Signature guess = FillOpenAxes(graph, {}, 1, 32);
    for (size_t i = 0; i < guess.size(); ++i) {
      if (HasAnyRank(graph.values[graph.inputs[i]]) && !IsStatic(std::span(known[i])))
        guess[i] = shape;
    }
    add(std::move(guess), /*is_smallest=*/false);
  }
  return guesses;
}

bool IsStatic(const Signature& signature) {
  return std::ranges::all_of(signature,
                             [](const Dims& shape) { return IsStatic(std::span(shape)); });
}

absl::Status CheckSignature(const Signature& signature, const Graph& graph) {
  for (size_t i = 0; i < signature.size(); ++i) {
    const Value& input = graph.values[graph.inputs[i]];
    const Dims& shape = signature[i];
    absl::Status status = CheckShape(shape);
    if (!HasAnyRank(input) && !Compatible(input.type.shape, shape)) {
      status =
          InvalidArgument("expected shape ", ToString(input.type.shape), ", got ", ToString(shape));
    } else if (!IsStatic(std::span(shape))) {
      status = InvalidArgument("expected every extent to be given, got ", ToString(shape),
                               "; give them with --shape");
    }
    ABSL_RETURN_IF_ERROR(status).SetPrepend() << "input '" << input.name << "': ";
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Signature>> ParseSignatures(std::string_view text, const Graph& graph) {
  std::vector<Statement> requests;
  for (bool begun = false; !text.empty();) {
    if (absl::ConsumePrefix(&text, ";")) {
      begun = false;
    } else if (!absl::ConsumePrefix(&text, " ")) {
      if (!std::exchange(begun, true)) requests.emplace_back();
      ABSL_RETURN_IF_ERROR(ConsumeItem(text, graph, requests.back()));
    }
  }
  std::vector<Signature> signatures;
  for (const Statement& request : requests) {
    Signature& signature = signatures.emplace_back(FillOpenAxes(graph, request.extents, 1, kOpen));
    for (const auto& [input, shape] : request.shapes) signature[input] = shape;
  }
  return signatures;
}

std::vector<Signature> TracedSignatures(const Graph& graph) {
  const auto traced = graph.properties.find(kTracedShapesProperty);
  if (traced == graph.properties.end()) return {};
  const absl::StatusOr<std::vector<Signature>> parsed = ParseSignatures(traced->second, graph);
  const bool fits = parsed.ok() && parsed->size() == 1 && CheckSignature(parsed->at(0), graph).ok();
  return fits ? *parsed : std::vector<Signature>();
}

}  // namespace quern
