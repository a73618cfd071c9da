// Einsum, as matrix products from left to right.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// A letter for each axis. Those under an ellipsis have digits, aligned at the last.
using Labels = std::string;
constexpr std::string_view kEllipsisLabels = "01234567";
static_assert(kEllipsisLabels.size() == kMaxRank);

bool Has(std::string_view labels, char label) {
  return labels.find(label) != std::string_view::npos;
}

template <typename Predicate>
Labels Those(Labels labels, Predicate wanted) {
  std::erase_if(labels, std::not_fn(wanted));
  return labels;
}

struct Term {
  Dims Axes(const Labels& chosen) const {
    Dims axes;
    for (char label : chosen) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return axes;
  }
  Expression Ordered(const Labels& order) const { return x.Transpose(Axes(order)); }

  Expression x;
  Labels labels;
};

Term WithoutRepeats(Term operand) {
  auto& [x, labels] = operand;
  for (int64_t i = 0; i < std::ssize(labels);) {
    const auto twin = static_cast<int64_t>(labels.rfind(labels[i]));
    if (twin == i) {
      ++i;
      continue;
    }
    const int64_t last = std::ssize(labels) - 1;
    const Expression extent = x.Extent(i), square = x.MoveAxis(twin, last).MoveAxis(i, last);
    x = square.Reshape({square.Extents(Range(0, last - 1)), extent * extent})
            .Gather(extent.Iota() * (extent + 1), -1);
    labels += labels[i];
    labels.erase(twin, 1).erase(i, 1);
  }
  return operand;
}

// Sums over the labels that are not needed.
Term Keeping(const Term& operand, const Labels& needed) {
  const Dims axes = operand.Axes(Those(operand.labels, [&](char c) { return !Has(needed, c); }));
  if (axes.empty()) return operand;
  return {operand.x.Reduce("SUM", axes).Squeeze(axes),
          Those(operand.labels, [&](char c) { return Has(needed, c); })};
}

Term Contract(Term a, Term b, const Labels& needed) {
  a = Keeping(a, needed + b.labels);
  b = Keeping(b, needed + a.labels);
  const Labels batch = Those(a.labels, [&](char c) { return Has(b.labels, c) && Has(needed, c); });
  const Labels summed = Those(a.labels, [&](char c) { return !Has(needed, c); });
  const Labels rows = Those(a.labels, [&](char c) { return !Has(b.labels, c); });
  const Labels columns = Those(b.labels, [&](char c) { return !Has(a.labels, c); });
  const int64_t stacked = std::ssize(batch);
  const auto matrices = [&](const Term& own, const Labels& kept, const Term& other) {
    const Expression x =
        own.Ordered(batch + kept + summed).Broadcast(other.x.Extents(other.Axes(summed)));
    const int64_t middle = stacked + std::ssize(kept);
    return x.Reshape(
        {x.Extents(Range(0, stacked)), x.Size(stacked, middle), x.Size(middle, x.rank())});
  };
  const Expression product =
      MatrixProduct(matrices(a, rows, b), matrices(b, columns, a).MoveAxis(stacked + 1, stacked));
  return {product.Reshape({product.Extents(Range(0, stacked)), a.x.Extents(a.Axes(rows)),
                           b.x.Extents(b.Axes(columns))}),
          batch + rows + columns};
}

// Absent if the term does not fit the rank.
std::optional<Labels> ReadLabels(std::string_view term, int64_t rank) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(term, absl::MaxSplits("...", 1));
  const std::string letters = parts.first + parts.second;
  const int64_t hidden = rank - std::ssize(letters);
  if (!std::ranges::all_of(letters, absl::ascii_isalpha) || hidden < 0 ||
      (hidden > 0 && letters == term))
    return std::nullopt;
  return absl::StrCat(parts.first, kEllipsisLabels.substr(kMaxRank - hidden), parts.second);
}

// `all` joins the labels of the inputs.
std::optional<Labels> ReadOutput(const std::vector<std::string>& sides, Labels all) {
  std::ranges::sort(all);
  const Labels hidden = Those(Labels(kEllipsisLabels), [&](char c) { return Has(all, c); });
  if (sides.size() == 1)
    return hidden + Those(all, [&](char c) {
             return absl::ascii_isalpha(c) && std::ranges::count(all, c) == 1;
           });
  const Labels output = absl::StrReplaceAll(sides[1], {{"...", hidden}});
  const bool fits = std::ranges::all_of(
      output, [&](char c) { return Has(all, c) && std::ranges::count(output, c) == 1; });
  return fits ? std::optional(output) : std::nullopt;
}

ValueId Einsum(OnnxNode& node) {
  const std::string equation = node.Take<std::string>("equation").value_or("");
  const auto misfit = [&] {
    return node.Fail(
        InvalidArgument("the equation '", absl::CHexEscape(equation), "' does not fit its inputs"));
  };
  const std::vector<std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(equation, {{" ", ""}}), absl::MaxSplits("->", 1));
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != node.input_count()) return misfit();
  std::vector<Term> operands;
  Labels all;
  for (size_t i = 0; i < terms.size(); ++i) {
    const std::optional<Labels> labels = ReadLabels(terms[i], node.Input(i).rank());
    if (!labels) return misfit();
    all += *labels;
    operands.push_back(WithoutRepeats({node.Input(i), *labels}));
  }
  const std::optional<Labels> output = ReadOutput(sides, all);
  if (!output) return misfit();
  Term result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    Labels needed = *output;
    for (const Term& later : std::span(operands).subspan(i + 1)) needed += later.labels;
    result = Contract(result, operands[i], needed);
  }
  return Keeping(result, *output).Ordered(*output);
}

}  // namespace

void AddEinsum(LoweringTable& table) { table["Einsum"] = Einsum; }

}  // namespace quern::onnx_import
