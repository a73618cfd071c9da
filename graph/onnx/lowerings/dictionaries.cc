// Operators that look values up among keys, or find those that repeat.
#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/scores.h"

namespace quern::onnx_import {
namespace {

using Dictionary = std::map<int64_t, int64_t>;

// The position of each element among the dictionary's keys, or else their count.
Expression KeyPositions(Expression x, const Dictionary& dictionary) {
  Dims keys;
  for (const auto& [key, value] : dictionary) keys.push_back(key);
  return x.Emit("FindKey", {x.List(keys)});
}

// In the order of those positions.
Dims DictionaryValues(const Dictionary& dictionary, int64_t absent) {
  Dims values;
  for (const auto& [key, value] : dictionary) values.push_back(value);
  values.push_back(absent);
  return values;
}

Expression LookUp(Expression x, const Dictionary& dictionary, int64_t absent) {
  return x.List(DictionaryValues(dictionary, absent)).Gather(KeyPositions(x, dictionary));
}

// A float's key is its bits as a float64, with one key for both zeros and one for every NaN.
constexpr int64_t kKeyOfNan = -1;
int64_t FloatKey(double value) {
  return std::isnan(value) ? kKeyOfNan : value == 0 ? 0 : std::bit_cast<int64_t>(value);
}
Expression FloatKeys(Expression x) {
  const Expression bits = x.To(DataType::kFloat64).Emit("BitCast", {}, {{"to", "int64"}});
  return Equal(x, x).Select(Equal(x, 0).Select(bits.Scalar(0), bits), bits.Scalar(kKeyOfNan));
}

// LabelEncoder's keys or values, from whichever attribute has them.
Expression EncoderList(OnnxNode& node, const std::string& prefix) {
  if (const std::optional<Tensor> tensor = node.Take<Tensor>(prefix + "tensor"))
    return node.Wrap(node.EmitConstant(*tensor)).Flat();
  if (const std::optional<Dims> integers = node.Take<Dims>(prefix + "int64s"))
    return node.List(*integers);
  const Floats numbers = ReadFloats(node, prefix + "floats");
  return FloatTable(node, prefix + "floats", numbers, {DataType::kFloat32, {std::ssize(numbers)}});
}

Dims EncoderKeys(OnnxNode& node, Expression keys) {
  const std::optional<Tensor> known = keys.constant();
  if (!known) return {};
  if (keys.data_type() == DataType::kInt16)
    return {known->values<int16_t>().begin(), known->values<int16_t>().end()};
  absl::StatusOr<Dims> integers = Dims();
  if (IsFloat(keys.data_type())) {
    for (double key : KnownNumbers(keys).value_or(Floats())) integers->push_back(FloatKey(key));
  } else if (integers = known->ToInts(); !integers.ok()) {
    node.Fail(integers.status());
  }
  return integers.value_or(Dims());
}

ValueId LabelEncoder(OnnxNode& node) {
  node.Ignore("default_string");  // It concerns only values that are strings.
  const Expression x = node.Input(0), keys = EncoderList(node, "keys_"),
                   values = EncoderList(node, "values_");
  const DataType type = values.data_type();
  const Expression absent_float =
                       node.Scalar(node.Float("default_float", -0.0), DataType::kFloat32),
                   absent_integer = node.List({node.Int("default_int64", -1)});
  const std::optional<Tensor> given = node.Take<Tensor>("default_tensor");
  const Expression absent = given           ? node.Wrap(node.EmitConstant(*given))
                            : IsFloat(type) ? absent_float
                                            : absent_integer;
  if (keys.KnownExtent(0) != values.KnownExtent(0) ||
      IsFloat(keys.data_type()) != IsFloat(x.data_type())) {
    return node.Fail(InvalidArgument("keys ", keys.type(), " do not fit values ", values.type(),
                                     " and input ", x.type()));
  }
  // The first of equal keys counts, as in ONNX Runtime.
  Dictionary entries;
  for (int64_t i = 0; const int64_t key : EncoderKeys(node, keys)) entries.try_emplace(key, i++);
  const Expression table = Concatenate({values, absent.To(type).Reshape({node.List({1})})})
                               .Gather(node.List(DictionaryValues(entries, -1)));
  return table.Gather(
      KeyPositions(IsFloat(x.data_type()) ? FloatKeys(x) : x.To(DataType::kInt64), entries));
}

ValueId OneHotEncoder(OnnxNode& node) {
  const Dims categories = node.Ints("cats_int64s");
  Dictionary columns;
  for (int64_t i = 0; const int64_t category : categories) columns[category] = i++;
  const Expression x = node.Input(0);
  Expression column = LookUp(x.To(DataType::kInt64), columns, -1);
  // The conversion made 0 of NaN.
  if (IsFloat(x.data_type())) column = Equal(x, x).Select(column, column.Scalar(-1));
  if (!node.Flag("zeros", true)) {
    const Expression unknown = Less(column, 0).To(DataType::kInt64).Flat().Reduce("SUM", {0});
    NodeEmitter check(node.builder(), node.name() + ", which allows no unknown category");
    check.Emit("CheckEqual", {node.List({0}), unknown}, {{"tolerance", Floats{0}}});
    if (!check.status().ok()) return node.Fail(check.status());
  }
  const Expression hot = column.Unsqueeze({-1});
  return node.Scalar(0, DataType::kFloat32)
      .Broadcast(hot.ShapeWith(x.rank(), node.List({std::ssize(categories)})))
      .Emit("Scatter", {Max(hot, 0), AtMost(0, hot).To(DataType::kFloat32)}, {{"axis", Dims{-1}}});
}

// The n-grams of a pool. The root is node 0.
struct NgramTrie {
  // From a node and a token to the next node.
  std::map<std::pair<int64_t, int64_t>, int64_t> edges;
  // For each node at which an n-gram ends, its position in the pool.
  Dictionary ngrams;
};

NgramTrie ReadNgramTrie(OnnxNode& node, int64_t count) {
  const int64_t shortest = node.Int("min_gram_length", 0), longest = node.Int("max_gram_length", 0);
  if (shortest < 1 || longest < shortest)
    node.Fail(InvalidArgument("cannot count n-grams from ", shortest, " to ", longest, " tokens"));
  const Dims pool = node.Ints("pool_int64s");
  Dims starts = node.Ints("ngram_counts");
  starts.push_back(std::ssize(pool));
  NgramTrie trie;
  int64_t ngram = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const int64_t begin = starts[length - 1], end = starts[length];
    if (begin < 0 || end < begin || end > std::ssize(pool) || (end - begin) % length != 0) {
      node.Fail(InvalidArgument("ngram_counts does not cut the pool into whole n-grams"));
      break;
    }
    for (int64_t first = begin; first < end; first += length, ++ngram) {
      if (length < shortest || length > longest) continue;
      int64_t at = 0;
      for (int64_t token : std::span(pool).subspan(first, length))
        at = trie.edges.try_emplace({at, token}, std::ssize(trie.edges) + 1).first->second;
      if (!trie.ngrams.try_emplace(at, ngram).second)
        node.Fail(InvalidArgument("the pool lists an n-gram twice"));
    }
  }
  if (ngram != count) node.Fail(InvalidArgument("expected ", ngram, " ngram_indexes, got ", count));
  return trie;
}

ValueId TfIdfVectorizer(OnnxNode& node) {
  const std::string mode = node.Choice("mode", "", {"TF", "IDF", "TFIDF"});
  const Dims columns = node.Ints("ngram_indexes");
  Floats weights = ReadFloats(node, "weights");
  if (weights.empty() || mode == "TF") weights.assign(columns.size(), 1);
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) >= kMaxExtent ||
      weights.size() != columns.size()) {
    return node.Fail(InvalidArgument("expected ngram_indexes from 0, and as many weights"));
  }
  const NgramTrie trie = ReadNgramTrie(node, std::ssize(columns));
  const Expression rows = SampleRows(node).To(DataType::kInt64);
  if (!node.status().ok()) return rows;

  // In the order of the edges, each node's children are together, and ascend.
  const int64_t count = std::ssize(trie.edges) + 1;
  Dims places(count), tokens = {0}, links = {0, 0, -1};
  Floats amounts = {0};
  for (const auto& [edge, child] : trie.edges) {
    const int64_t parent = 3 * places[edge.first];
    places[child] = std::ssize(tokens);
    if (links[parent + 1]++ == 0) links[parent] = places[child];
    const auto ngram = trie.ngrams.find(child);
    const bool ends = ngram != trie.ngrams.end();
    tokens.push_back(edge.second);
    links.insert(links.end(), {0, 0, ends ? columns[ngram->second] : -1});
    amounts.push_back(ends ? weights[ngram->second] : 0);
  }
  const Expression counts =
      rows.Emit("CountNgrams",
                {node.List(tokens), node.List(links).Reshape({node.List({count, 3})}),
                 FloatTable(node, "weights", amounts, {DataType::kFloat32, {count}})},
                {{"columns", Dims{std::ranges::max(columns) + 1}},
                 {"skips", Dims{node.Int("max_skip_count", 0)}},
                 {"mode", mode == "IDF" ? "REPLACE" : "ADD"}});
  return node.Input(0).rank() == 1 ? counts.Squeeze({0}) : counts;
}

ValueId UniqueSlices(OnnxNode& node) {
  const Expression x = node.HasAttribute("axis") ? node.Input(0) : node.Input(0).Flat();
  const int64_t axis = node.Axis(0, x.rank());
  const Expression slices = x.MoveAxis(axis, 0), total = x.Extent(axis);
  const Expression groups =
      slices.Reshape({total, slices.Size(1, x.rank())})
          .Emit("GroupRows", {},
                {{"order", node.Flag("sorted", true) ? "ASCENDING" : "APPEARANCE"}});
  const Expression count = Max(groups.Reduce("MAX", {0}), -1) + 1;
  const Expression firsts =
      total.Broadcast(count).Emit("Scatter", {groups, total.Iota()}, {{"mode", "MIN"}});
  node.AddOutput(firsts);
  node.AddOutput(groups);
  node.AddOutput(groups.Scalar(0).Broadcast(count).Emit(
      "Scatter", {groups, groups.Scalar(1).Broadcast(total)}, {{"mode", "ADD"}}));
  return x.Gather(firsts, axis);
}

}  // namespace

void AddDictionaries(LoweringTable& table) {
  table["TfIdfVectorizer"] = TfIdfVectorizer;
  table["Unique"] = UniqueSlices;
  table["ai.onnx.ml.LabelEncoder"] = LabelEncoder;
  table["ai.onnx.ml.OneHotEncoder"] = OneHotEncoder;
}

}  // namespace quern::onnx_import
