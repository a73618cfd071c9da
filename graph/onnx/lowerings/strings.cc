// Operators on strings. Those that also take numbers have their strings numbered here, and are then
// lowered as they are for numbers.
#include "graph/onnx/lowerings/strings.h"

#include <algorithm>

#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

using Texts = OnnxNode::Texts;
using NumericLowering = LoweringTable::mapped_type;

bool HoldsStrings(Expression x) { return x.data_type() == DataType::kString; }

// As the operators of graph/ops/text.cc take one.
std::vector<ValueId> StringList(NodeEmitter& emitter, const Texts& strings) {
  Dims ends;
  std::string bytes;
  for (const std::string& each : strings) ends.push_back(std::ssize(bytes += each));
  const TensorType type{DataType::kUint8, {std::ssize(bytes)}};
  const absl::StatusOr<Tensor> data = Tensor::FromBytes(type, std::move(bytes));
  return {emitter.EmitInts(ends),
          data.ok() ? emitter.EmitConstant(*data) : emitter.Fail(data.status())};
}

Expression PickStrings(Expression positions, const Texts& strings) {
  return positions.Emit("PickStrings", StringList(positions.emitter(), strings));
}

Texts TakeTexts(OnnxNode& node, std::string_view name) {
  if (node.AttributeIs<OnnxNode::TextTensor>(name))
    return node.Take<OnnxNode::TextTensor>(name).value_or(OnnxNode::TextTensor()).elements;
  return node.AttributeIs<Texts>(name) ? node.Take<Texts>(name).value_or(Texts()) : Texts();
}

// Of LabelEncoder, which has two attributes for each list.
Texts TakeEncoderTexts(OnnxNode& node, const std::string& prefix) {
  Texts listed = TakeTexts(node, prefix + "strings");
  return listed.empty() ? TakeTexts(node, prefix + "tensor") : listed;
}

// Gives each key a number, and lists them in `attribute`. Input 0 becomes the numbers of its
// strings, with -1 for one that is no key.
void NumberKeys(OnnxNode& node, const Texts& keys, const std::string& attribute) {
  if (keys.empty() || !node.HasInput(0)) return;
  Texts sorted = keys;
  std::ranges::sort(sorted);
  Dims numbers;
  for (const std::string& key : keys)
    numbers.push_back(std::ranges::lower_bound(sorted, key) - sorted.begin());
  node.SetInput(0, node.Input(0).Emit("FindString", StringList(node, sorted)));
  node.SetAttribute(attribute, std::move(numbers));
}

ValueId EncodeAsStrings(OnnxNode& node, Texts values, const NumericLowering& encode) {
  const Texts given = TakeTexts(node, "default_tensor");
  const std::string absent = node.Take<std::string>("default_string").value_or("_Unused");
  node.SetAttribute("values_int64s", Range(0, std::ssize(values)));
  node.SetAttribute("default_int64", {std::ssize(values)});
  values.push_back(given.empty() ? absent : given[0]);
  return PickStrings(node.Wrap(encode(node)), values);
}

// From each string to its integer or back, whichever the input has.
ValueId MapEitherWay(OnnxNode& node, const Texts& strings, const Dims& integers,
                     const NumericLowering& encode) {
  if (!HoldsStrings(node.Input(0))) {
    node.SetAttribute("keys_int64s", integers);
    return EncodeAsStrings(node, strings, encode);
  }
  NumberKeys(node, strings, "keys_int64s");
  node.SetAttribute("values_int64s", integers);
  return encode(node);
}

ValueId EncodeLabels(OnnxNode& node, const NumericLowering& encode) {
  if (const Texts classes = TakeTexts(node, "classes_strings"); !classes.empty())
    return MapEitherWay(node, classes, Range(0, std::ssize(classes)), encode);
  NumberKeys(node, TakeEncoderTexts(node, "keys_"), "keys_int64s");
  Texts values = TakeEncoderTexts(node, "values_");
  return values.empty() ? encode(node) : EncodeAsStrings(node, std::move(values), encode);
}

ValueId CastStrings(OnnxNode& node, DataType to, const NumericLowering& cast) {
  const Expression x = node.Input(0);
  if (!HoldsStrings(x) && to != DataType::kString) return cast(node);
  for (const char* name : {"to", "saturate", "round_mode"}) node.Ignore(name);
  if (x.data_type() == to) return x;
  const DataType number = HoldsStrings(x) ? to : x.data_type();
  const DataType widest = IsFloat(number)               ? DataType::kFloat64
                          : number == DataType::kUint64 ? DataType::kUint64
                                                        : DataType::kInt64;
  if (!HoldsStrings(x)) return x.To(widest).Emit("FormatNumbers");
  return node.Convert(x.Emit("ParseNumbers", {}, {{"to", widest.ToString()}}), to);
}

ValueId StringLiteral(OnnxNode& node, const NumericLowering& constant) {
  if (node.AttributeIs<OnnxNode::TextTensor>("value"))
    return EmitStrings(node,
                       node.Take<OnnxNode::TextTensor>("value").value_or(OnnxNode::TextTensor()));
  if (const auto one = node.Take<std::string>("value_string"))
    return EmitStrings(node, {{}, {*one}});
  const std::optional<Texts> list = node.Take<Texts>("value_strings");
  return list ? EmitStrings(node, {{std::ssize(*list)}, *list}) : constant(node);
}

void AddStringsToNumericOperators(LoweringTable& table) {
  const auto extend = [&](const char* name, const auto& lower) {
    table[name] = [lower, numeric = table.at(name)](OnnxNode& node) -> ValueId {
      return lower(node, numeric);
    };
  };
  table["ai.onnx.ml.CategoryMapper"] = [encode =
                                            table.at("ai.onnx.ml.LabelEncoder")](OnnxNode& node) {
    return MapEitherWay(node, TakeTexts(node, "cats_strings"), node.Ints("cats_int64s"), encode);
  };
  extend("ai.onnx.ml.LabelEncoder", EncodeLabels);
  extend("Constant", StringLiteral);
  extend("Cast", [](OnnxNode& node, const NumericLowering& cast) {
    if (!node.HasAttribute("to")) return cast(node);
    const int64_t to = node.Int("to", 0);
    node.SetAttribute("to", {to});
    return CastStrings(node, DataTypeFromNumber(to).value_or(DataType::kFloat32), cast);
  });
  extend("CastLike", [](OnnxNode& node, const NumericLowering& cast) {
    return CastStrings(node, node.Input(1).data_type(), cast);
  });
  extend("Equal", [](OnnxNode& node, const NumericLowering& equal) {
    if (HoldsStrings(node.Input(0)) && HoldsStrings(node.Input(1))) {
      for (size_t i : {0, 1})
        node.SetInput(i, node.Input(i).Emit("BitCast", {}, {{"to", "int64"}}));
    }
    return equal(node);
  });
  for (const auto& [name, list] :
       {std::pair("TfIdfVectorizer", "pool_"), {"ai.onnx.ml.OneHotEncoder", "cats_"}}) {
    extend(name, [prefix = std::string(list)](OnnxNode& node, const NumericLowering& count) {
      NumberKeys(node, TakeTexts(node, prefix + "strings"), prefix + "int64s");
      return count(node);
    });
  }
  for (const auto& [name, integers] :
       {std::pair("ai.onnx.ml.LinearClassifier", "classlabels_ints"),
        {"ai.onnx.ml.SVMClassifier", "classlabels_ints"},
        {"ai.onnx.ml.TreeEnsembleClassifier", "classlabels_int64s"}}) {
    extend(name, [integers](OnnxNode& node, const NumericLowering& classify) -> ValueId {
      const Texts labels = TakeTexts(node, "classlabels_strings");
      if (labels.empty()) return classify(node);
      node.SetAttribute(integers, Range(0, std::ssize(labels)));
      return PickStrings(node.Wrap(classify(node)), labels);
    });
  }
}

}  // namespace

ValueId EmitStrings(NodeEmitter& emitter, const OnnxNode::TextTensor& strings) {
  const absl::StatusOr<Tensor> positions =
      Tensor::FromInts({DataType::kInt64, strings.shape}, Range(0, std::ssize(strings.elements)));
  if (!positions.ok()) return emitter.Fail(positions.status());
  return PickStrings({emitter, emitter.EmitConstant(*positions)}, strings.elements);
}

void AddStrings(LoweringTable& table) {
  AddStringsToNumericOperators(table);
  for (const char* name : {"RegexFullMatch", "StringConcat", "StringSplit"}) {
    table[name] = [name](OnnxNode& node) {
      const std::vector<ValueId> outputs = node.EmitAll(name, node.Inputs(), node.TakeAttributes());
      if (outputs.size() > 1) node.AddOutput(outputs[1]);
      return outputs[0];
    };
  }
  table["ImageDecoder"] = [](OnnxNode& node) {
    return node.Emit("ImageDecoder", node.Inputs(),
                     {{"pixel_format", node.Choice("pixel_format", "RGB")}});
  };
  table["StringNormalizer"] = [](OnnxNode& node) {
    node.Ignore("locale");  // Letters change their case as Unicode says, in every language.
    const std::vector<ValueId> stop_words = StringList(node, TakeTexts(node, "stopwords"));
    return node.Input(0).Emit("StringNormalizer", stop_words, node.TakeAttributes());
  };
  table["com.microsoft.Tokenizer"] = [](OnnxNode& node) {
    const std::vector<ValueId> separators = StringList(node, TakeTexts(node, "separators"));
    return node.Input(0).Emit("Tokenizer", separators, node.TakeAttributes());
  };
}

}  // namespace quern::onnx_import
