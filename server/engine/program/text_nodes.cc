#include "server/engine/program/text_nodes.h"

#include <bit>
#include <cmath>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "server/engine/program/image_decoding.h"
#include "server/engine/program/words.h"

namespace quern {
namespace {

// The constant strings of a node. A graph file may hold anything in their place.
class ListedStrings {
 public:
  explicit ListedStrings(std::span<const Datum> inputs)
      : ends_(ElementsOf<int64_t>(inputs[1])), bytes_(inputs[2].bytes()) {}

  int64_t size() const { return std::ssize(ends_); }
  std::string_view operator[](int64_t index) const {
    const int64_t end = std::clamp<int64_t>(ends_[index], 0, std::ssize(bytes_));
    const int64_t begin = index == 0 ? 0 : std::clamp<int64_t>(ends_[index - 1], 0, end);
    return bytes_.substr(begin, end - begin);
  }

  // Strings that overlap count twice, and each has a few bytes more for its own record.
  size_t TotalBytes() const {
    size_t bytes = 0;
    for (int64_t i = 0; i < size(); ++i) bytes += (*this)[i].size() + 4;
    return bytes;
  }

  // For a sorted list. It gives -1 for a string that is not there.
  int64_t Find(std::string_view text) const {
    const auto positions = std::views::iota(int64_t{0}, size());
    const auto found =
        std::ranges::lower_bound(positions, text, {}, [&](int64_t i) { return (*this)[i]; });
    return found != positions.end() && (*this)[*found] == text ? *found : -1;
  }

 private:
  std::span<const int64_t> ends_;
  std::string_view bytes_;
};

// As ONNX Runtime writes it.
std::string FormatNumber(DataType type, int64_t bits) {
  if (type == DataType::kInt64) return absl::StrCat(bits);
  if (type == DataType::kUint64) return absl::StrCat(static_cast<uint64_t>(bits));
  const auto real = std::bit_cast<double>(bits);
  if (std::isfinite(real)) return absl::StrFormat("%.8g", real);
  return std::isnan(real) ? "NaN" : real > 0 ? "INF" : "-INF";
}

// Returns its bits.
absl::StatusOr<int64_t> ParseNumber(DataType type, std::string_view text) {
  int64_t whole = 0;
  uint64_t natural = 0;
  double real = 0;
  if (type == DataType::kInt64 && absl::SimpleAtoi(text, &whole)) return whole;
  if (type == DataType::kUint64 && absl::SimpleAtoi(text, &natural))
    return static_cast<int64_t>(natural);
  if (absl::SimpleAtod(text, &real)) {
    if (type == DataType::kFloat64) return std::bit_cast<int64_t>(real);
    if (std::abs(real) < 0x1p53 && Holds(type, static_cast<int64_t>(real)))
      return static_cast<int64_t>(real);
  }
  return InvalidArgument("'", absl::CHexEscape(text.substr(0, 40)), "' is no ", type);
}

class TextNode {
 public:
  TextNode(const TextRunner& runner, const Node& node, std::span<const Datum> inputs)
      : runner_(runner), strings_(runner.strings), node_(node), inputs_(inputs) {}

  // For the operators with one output.
  absl::StatusOr<Datum> Run() const {
    switch (node_.op->host_action) {
      case HostAction::kPickStrings:
        return Pick();
      case HostAction::kFindString:
        return ForEachString<int64_t>(
            DataType::kInt64,
            [list = ListedStrings(inputs_)](std::string_view text) { return list.Find(text); });
      case HostAction::kFormatNumbers:
        return Generate<int64_t>({DataType::kString, shape()}, [&](int64_t i) {
          return strings_.Add(FormatNumber(inputs_[0].type().data_type, numbers()[i]));
        });
      case HostAction::kParseNumbers: {
        const DataType type = *DataTypeFromName(node_.attributes.Text("to"));
        return ForEachString<int64_t>(
            type, [&](std::string_view text) { return ParseNumber(type, text); });
      }
      case HostAction::kStringConcat:
        return Join();
      case HostAction::kStringNormalizer:
        return Normalize();
      case HostAction::kRegexFullMatch: {
        ABSL_ASSIGN_OR_RETURN(const auto pattern,
                              CompilePattern(node_.attributes.Text("pattern"), false));
        return ForEachString<bool>(
            DataType::kBool, [&](std::string_view text) { return RE2::FullMatch(text, *pattern); });
      }
      case HostAction::kTokenizer:
        return Tokenize();
      default:
        return DecodeImage(inputs_[0].bytes(), node_.attributes.Text("pixel_format"),
                           runner_.max_image_pixels, runner_.memory);
    }
  }

  absl::StatusOr<std::vector<Datum>> Split() const {
    const auto split = [&](std::string_view text) {
      return SplitAt(text, node_.attributes.Text("delimiter"), node_.attributes.Int("maxsplit"));
    };
    return Tabulate(split, "");
  }

 private:
  const Dims& shape() const { return inputs_[0].type().shape; }
  std::span<const int64_t> numbers() const { return ElementsOf<int64_t>(inputs_[0]); }

  template <typename T>
  absl::StatusOr<Datum> Generate(TensorType type,
                                 absl::FunctionRef<absl::StatusOr<T>(int64_t)> element) const {
    Output output{std::move(type)};
    ABSL_RETURN_IF_ERROR(output.Allocate(runner_.memory, node_.name));
    for (int64_t i = 0; T& result : ElementsOf<T>(output)) {
      ABSL_RETURN_IF_ERROR(runner_.proceed());
      ABSL_ASSIGN_OR_RETURN(result, element(i++));
    }
    return Datum(std::move(output));
  }

  template <typename T>
  absl::StatusOr<Datum> ForEachString(
      DataType type, absl::FunctionRef<absl::StatusOr<T>(std::string_view)> map) const {
    return Generate<T>({type, shape()}, [&](int64_t i) -> absl::StatusOr<T> {
      ABSL_ASSIGN_OR_RETURN(const std::string_view text, strings_.At(numbers()[i]));
      return map(text);
    });
  }

  absl::StatusOr<Datum> Pick() const {
    const ListedStrings list(inputs_);
    return Generate<int64_t>(
        {DataType::kString, shape()}, [&](int64_t i) -> absl::StatusOr<int64_t> {
          const int64_t position = numbers()[i];
          if (position >= 0 && position < list.size()) return strings_.Add(list[position]);
          return InvalidArgument("position ", position, " is out of range for ", list.size(),
                                 " strings");
        });
  }

  absl::StatusOr<Datum> Join() const {
    ABSL_ASSIGN_OR_RETURN(const Dims both, BroadcastShapes(shape(), inputs_[1].type().shape));
    const Layout left = Layout::Dense(shape()).BroadcastTo(both),
                 right = Layout::Dense(inputs_[1].type().shape).BroadcastTo(both);
    return Generate<int64_t>({DataType::kString, both}, [&](int64_t i) -> absl::StatusOr<int64_t> {
      ABSL_ASSIGN_OR_RETURN(const std::string_view first, strings_.At(numbers()[left.OffsetOf(i)]));
      ABSL_ASSIGN_OR_RETURN(const std::string_view second,
                            strings_.At(ElementsOf<int64_t>(inputs_[1])[right.OffsetOf(i)]));
      ABSL_ASSIGN_OR_RETURN(const Reservation joined,
                            ReserveForEachByte(first.size() + second.size(), 1));
      return strings_.Add(absl::StrCat(first, second));
    });
  }

  absl::StatusOr<Reservation> ReserveForEachByte(size_t bytes, int64_t each) const {
    return runner_.memory.Reserve(static_cast<int64_t>(bytes) * each, "the strings");
  }

  absl::StatusOr<Datum> Normalize() const {
    if (shape().size() == 2 && shape()[0] != 1)
      return InvalidArgument("expected one row of strings, got ", inputs_[0].type());
    const std::string& action = node_.attributes.Text("case_change_action");
    const auto as_compared = [&](std::string_view text) -> absl::StatusOr<std::string> {
      if (node_.attributes.Int("is_case_sensitive") != 0) return std::string(text);
      return ChangeCase(text, /*to_upper=*/false);
    };
    absl::flat_hash_set<std::string> stop_words;
    const ListedStrings listed(inputs_);
    ABSL_ASSIGN_OR_RETURN(const Reservation held, ReserveForEachByte(listed.TotalBytes(), 16));
    for (int64_t i = 0; i < listed.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(std::string word, as_compared(listed[i]));
      stop_words.insert(std::move(word));
    }
    constexpr int64_t kDropped = -1;
    const auto normalize = [&](std::string_view text) -> absl::StatusOr<int64_t> {
      ABSL_ASSIGN_OR_RETURN(const Reservation working, ReserveForEachByte(text.size(), kWordBytes));
      if (!stop_words.empty()) {
        ABSL_ASSIGN_OR_RETURN(const std::string compared, as_compared(text));
        if (stop_words.contains(compared)) return kDropped;
      }
      if (action == "NONE") return strings_.Add(text);
      ABSL_ASSIGN_OR_RETURN(const std::string changed, ChangeCase(text, action == "UPPER"));
      return strings_.Add(changed);
    };
    ABSL_ASSIGN_OR_RETURN(const Datum all, ForEachString<int64_t>(DataType::kString, normalize));
    const std::span<const int64_t> each = ElementsOf<int64_t>(all);
    Output kept{all.type()};
    // As ONNX has it, one empty string stands for none.
    kept.type.shape.back() =
        std::max<int64_t>(std::ssize(each) - std::ranges::count(each, kDropped), 1);
    ABSL_RETURN_IF_ERROR(kept.Allocate(runner_.memory, node_.name));
    kept.Zero();
    std::ranges::remove_copy(each, ElementsOf<int64_t>(kept).begin(), kDropped);
    return Datum(std::move(kept));
  }

  absl::StatusOr<Datum> Tokenize() const {
    const ListedStrings listed(inputs_);
    const bool takes_characters = listed.size() == 1 && listed[0].empty();
    const int64_t count = std::max<int64_t>(listed.size(), 1);
    // The patterns share what one may take, which leaves out their syntax trees.
    const int64_t share = std::max<int64_t>(RE2::Options::kDefaultMaxMem / count, 256 << 10);
    ABSL_ASSIGN_OR_RETURN(const Reservation programs, ReserveForEachByte(count, share));
    ABSL_ASSIGN_OR_RETURN(const Reservation trees, ReserveForEachByte(listed.TotalBytes(), 8192));
    std::vector<std::unique_ptr<RE2>> patterns(count);
    for (int64_t i = 0; i < count; ++i) {
      ABSL_RETURN_IF_ERROR(runner_.proceed());
      ABSL_ASSIGN_OR_RETURN(
          patterns[i],
          CompilePattern(listed.size() > 0 ? listed[i] : node_.attributes.Text("tokenexp"),
                         /*takes_longest=*/true, share));
    }
    const int64_t least = node_.attributes.Int("mincharnum");
    const auto tokenize = [&](std::string_view text) -> absl::StatusOr<Words> {
      ABSL_RETURN_IF_ERROR(CheckIsUtf8(text));
      Words words = takes_characters    ? Characters(text)
                    : listed.size() > 0 ? SplitAtEach(text, patterns, least)
                                        : Matches(text, *patterns[0], least);
      if (node_.attributes.Int("mark") == 0) return words;
      words.insert(words.begin(), "\x02");
      words.emplace_back("\x03");
      return words;
    };
    ABSL_ASSIGN_OR_RETURN(std::vector<Datum> table,
                          Tabulate(tokenize, node_.attributes.Text("pad_value")));
    return std::move(table[0]);
  }

  // Gives each string's words along one more axis, and then how many each has. It splits each
  // twice, so that it never holds the words of all.
  absl::StatusOr<std::vector<Datum>> Tabulate(
      absl::FunctionRef<absl::StatusOr<Words>(std::string_view)> split,
      std::string_view padding) const {
    Reservation working;
    const auto words_of = [&](int64_t i) -> absl::StatusOr<Words> {
      ABSL_ASSIGN_OR_RETURN(const std::string_view text, strings_.At(numbers()[i]));
      ABSL_ASSIGN_OR_RETURN(working, ReserveForEachByte(text.size(), kWordBytes));
      return split(text);
    };
    int64_t most = 0;
    const auto count = [&](int64_t i) -> absl::StatusOr<int64_t> {
      ABSL_ASSIGN_OR_RETURN(const Words words, words_of(i));
      most = std::max(most, std::ssize(words));
      return std::ssize(words);
    };
    std::vector<Datum> results(2);
    ABSL_ASSIGN_OR_RETURN(results[1], Generate<int64_t>({DataType::kInt64, shape()}, count));
    TensorType table{DataType::kString, shape()};
    table.shape.push_back(most);
    Words row;
    const auto word = [&](int64_t i) -> absl::StatusOr<int64_t> {
      if (i % most == 0) {
        ABSL_ASSIGN_OR_RETURN(row, words_of(i / most));
      }
      return strings_.Add(i % most < std::ssize(row) ? row[i % most] : padding);
    };
    ABSL_ASSIGN_OR_RETURN(results[0], Generate<int64_t>(std::move(table), word));
    return results;
  }

  // Every byte of a string may be a word, in a list that is half empty.
  static constexpr int64_t kWordBytes = 2 * sizeof(std::string_view);

  const TextRunner& runner_;
  StringTable& strings_;
  const Node& node_;
  const std::span<const Datum> inputs_;
};

}  // namespace

absl::StatusOr<std::vector<Datum>> TextRunner::Run(const Node& node,
                                                   std::span<const Datum> inputs) const {
  const TextNode own(*this, node, inputs);
  if (node.op->host_action == HostAction::kStringSplit) return own.Split();
  std::vector<Datum> results(1);
  ABSL_ASSIGN_OR_RETURN(results[0], own.Run());
  return results;
}

}  // namespace quern
