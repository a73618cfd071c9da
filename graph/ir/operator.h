#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/attributes.h"
#include "graph/ir/layout.h"
#include "graph/ir/tensor.h"
#include "graph/ir/value_type.h"

namespace quern {

class NodeEmitter;
struct Graph;

// An index into Graph::values.
using ValueId = int32_t;

inline constexpr int64_t kUnknownElement = std::numeric_limits<int64_t>::min();

struct Value {
  // For a small int64 tensor that is no constant: `known_part`, or else all kUnknownElement.
  Dims KnownElements() const {
    return known_part.empty() ? Dims(type.elements(), kUnknownElement) : known_part;
  }

  ValueType full_type() const { return {type, form}; }

  std::string name;
  // Unless the form is typed, this is at most what the file declares for an input or an output.
  TensorType type;
  // Present if the data is known without running the graph.
  std::optional<Tensor> constant;
  // Persists between runs. Within one it never changes: an update is another value.
  bool is_variable = false;
  // For a list of extents of which some are open: its elements, with kUnknownElement for those.
  Dims known_part;
  Form form;
};

// A graph inside a node. It reads nothing but its own inputs and constants.
using Body = std::shared_ptr<const Graph>;

// A node as its operator's rules see it.
struct NodeView {
  bool InputsAreConstant() const {
    return std::ranges::all_of(inputs, [](const Value* in) { return in->constant.has_value(); });
  }

  const Attributes& attributes;
  std::span<const Value* const> inputs;
  // The first, if it has several.
  const TensorType& output;
};

// What an inference rule works on. Input extents may be open.
struct Inference {
  // The rule rewrites these into the one form that kernels see: every axis spelled out, none
  // counted from the end. Inferring again must change nothing.
  Attributes& attributes;
  std::span<const Value* const> inputs;
  std::span<const Body> bodies;

  const TensorType& input(size_t index) const { return inputs[index]->type; }
};

struct AttributeSchema {
  std::string name;
  // Also gives the type. A default of one number admits only one number.
  AttributeValue default_value;
  // For text, the values allowed. With none, any is.
  std::vector<std::string> choices;
  // Only the operator's `expand` reads it, and nodes do not keep it.
  bool only_for_expansion = false;
  // Set this for an attribute that joins a released operator. Plugins refuse attributes that they
  // do not know, so they are told of this one only where it differs from its default.
  bool is_later_addition = false;
};

// The order in memory that suits an operator's first input and its output.
enum class PreferredOrder {
  kRowMajor,
  kChannelsLast,
  // Any, provided that all the inputs and the output share it.
  kShared,
};

// When a float32 node works in float16, in a model that asks for that.
enum class Float16Use { kNever, kIfAnInputDoes, kAlways };

// What the host does itself, between two stages, in place of a kernel.
enum class HostAction {
  kNone,
  kIf,
  kLoop,
  kDeferred,
  kSequenceConstruct,
  kSequenceAt,
  kSequenceInsert,
  kSequenceErase,
  kSequenceLength,
  kSplitToSequence,
  kConcatFromSequence,
  kOptional,
  kOptionalHasElement,
  kOptionalGetElement,
  // These make or read strings, and come last.
  kPickStrings,
  kFindString,
  kFormatNumbers,
  kParseNumbers,
  kStringConcat,
  kStringSplit,
  kStringNormalizer,
  kRegexFullMatch,
  kTokenizer,
  kImageDecoder,
};

// Everything that the host knows about an operator.
struct Operator {
  std::string name;
  uint32_t version = 1;
  int64_t min_inputs = 1;
  int64_t max_inputs = 1;
  std::vector<AttributeSchema> attributes;
  // The inputs from this one on only decide the output's shape, and kernels do not see them.
  size_t first_shape_input = std::numeric_limits<size_t>::max();
  // Such a node is never folded, merged or dropped.
  bool has_side_effects = false;
  // Input 0 is a variable, and the output becomes its value when the run succeeds.
  bool updates_variable = false;
  // The output has an extent that only the kernel finds out, which inference leaves open.
  bool has_data_dependent_shape = false;
  // The output lists the extents of input 0, whose data is not read.
  bool reads_only_shape = false;
  HostAction host_action = HostAction::kNone;
  // The attribute, if any, whose text stands for the operator in reports.
  std::string label_attribute;
  // Only its plugin knows which types it takes, so its inputs are never converted.
  bool is_from_plugin = false;

  // Writes the node as others when it is added to a graph, and returns its outputs. If that is
  // none, the node stays as it is.
  std::vector<ValueId> (*expand)(NodeEmitter&, const std::vector<ValueId>& inputs,
                                 const Attributes&) = nullptr;

  // Checks the node and gives its output's type. The other rules see only nodes that passed.
  std::function<absl::StatusOr<TensorType>(Inference)> infer;
  // In its place, for an operator with several outputs or with a host action.
  absl::StatusOr<std::vector<ValueType>> (*infer_all)(Inference) = nullptr;

  // For shape arithmetic: the output, if it can be had without a kernel.
  std::optional<Tensor> (*evaluate)(NodeView) = nullptr;
  // For an output that only rearranges input 0: its layout in the same memory. It may refuse any
  // layout but the dense row-major one.
  std::optional<Layout> (*view)(NodeView, const Layout& input) = nullptr;
  // For an output that is only its inputs put together: where each lies within it.
  std::vector<Layout> (*parts)(NodeView, const Layout& output) = nullptr;
  // For a view that only reorders axes: the input's axis for each of the output's.
  const Dims& (*permutation)(const Attributes&) = nullptr;
  // Each element of the output is one of input 0, at a place that the other inputs decide.
  bool picks_elements = false;
  // Each element of the output follows from those at its place in the inputs, which broadcast.
  bool broadcasts = false;

  // The rest concerns operators with neither `view` nor `parts`, which run as kernels.
  PreferredOrder preferred_order = PreferredOrder::kRowMajor;
  // Whether to offer plugins this node together with the element-wise nodes after it.
  bool takes_epilogue = false;
  bool is_elementwise = false;
  // Each element of the output is a copy of an input's, so a wider type would gain nothing.
  bool only_copies = false;
  // What its input's elements stand for means nothing to it.
  bool reads_only_bits = false;
  // Of the direct method. The default is one for each element of the largest operand.
  double (*flops)(NodeView) = nullptr;
  Float16Use (*float16_use)(const Attributes&) = [](const Attributes&) {
    return Float16Use::kNever;
  };

  // Kernels can only move strings about, or read their numbers as a BitCast does.
  bool takes_strings() const {
    return runs_on_host() || view != nullptr || parts != nullptr || only_copies ||
           reads_only_shape || reads_only_bits;
  }
  bool runs_on_host() const { return host_action != HostAction::kNone; }
  // "RELU" or "Convolution".
  const std::string& Label(const Attributes& given) const {
    return label_attribute.empty() ? name : given.Text(label_attribute);
  }
  // Whether plugins and tuning records are told of this attribute.
  bool Shows(std::string_view attribute, const AttributeValue& value) const;
};

// Rewrites the attributes of a stored node for the next version of its operator.
using Upgrade = absl::Status (*)(Attributes&);

// Must outlive the graphs that use its operators.
class OperatorRegistry {
 public:
  void Add(Operator op);
  // Null if there is none.
  const Operator* Find(std::string_view name) const;

  void AddUpgrade(const std::string& op, uint32_t from_version, Upgrade upgrade);
  // Brings a stored node to the operator's current version, and refuses a newer one.
  absl::Status UpgradeNode(const Operator& op, uint32_t version, Attributes& attributes) const;

 private:
  std::map<std::string, Operator, std::less<>> operators_;
  std::map<std::pair<std::string, uint32_t>, Upgrade> upgrades_;
};

absl::Status CheckInputCount(const Operator& op, size_t count);

// Checks names, types and choices against the declaration, and fills in the defaults.
absl::StatusOr<Attributes> CompleteAttributes(const Operator& op, Attributes given);
void DropExpansionAttributes(const Operator& op, Attributes& attributes);

}  // namespace quern
