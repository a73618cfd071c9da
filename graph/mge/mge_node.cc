#include "graph/mge/mge_node.h"

namespace quern::mge {
namespace {

Expression Relabelled(Expression x, double scale, int64_t zero_point) {
  return x.Emit("Reinterpret", {}, {{"scale", Floats{scale}}, {"zero_point", Dims{zero_point}}});
}

}  // namespace

Expression MgeNode::Input(size_t index) {
  if (index < inputs_.size()) return {*this, inputs_[index]};
  return Refuse(InvalidArgument("expected at least ", index + 1, " inputs, got ", inputs_.size()));
}

std::vector<Expression> MgeNode::Inputs() {
  std::vector<Expression> inputs = {Input(0)};
  for (size_t i = 1; i < inputs_.size(); ++i) inputs.push_back(Input(i));
  return inputs;
}

std::string MgeNode::Choose(std::string_view what, uint32_t number,
                            std::initializer_list<std::string_view> names) {
  if (number < names.size() && !names.begin()[number].empty())
    return std::string(names.begin()[number]);
  Fail(Unimplemented("Quern does not support its ", what, " number ", number));
  return "";
}

Expression MgeNode::AsOutputType(Expression result) {
  return operation_.output_type ? Converted(result, *operation_.output_type) : result;
}

Expression Converted(Expression x, DataType type) {
  if (x.data_type() == type || !type.quantized())
    return {x.emitter(), x.emitter().Convert(x, type)};
  // Kernels fuse the two steps best when they are apart.
  return Dequantized(x).Emit("TypeCvt", {},
                             {{"to", DataType(type.storage()).ToString()},
                              {"scale", Floats{type.scale()}},
                              {"zero_point", Dims{type.zero_point()}},
                              {"rounding", "TIES_AWAY"}});
}

Expression Dequantized(Expression x) {
  return x.data_type().quantized() ? x.To(DataType::kFloat32) : x;
}

Expression OnStoredValues(Expression x, absl::FunctionRef<Expression(Expression)> function) {
  const DataType type = x.data_type();
  if (!type.quantized()) return function(x);
  // A mean that is an exact tie may come out a few bits short of it, and must still round away.
  constexpr double kPastTies = 1 + 0x1p-21;
  // Padding counts as the zero point, but it is the stored value whose ties round away from zero.
  Expression stored = function(Dequantized(Relabelled(x, 1, type.zero_point())));
  if (type.zero_point() != 0) stored = stored + type.zero_point();
  return Relabelled(Converted(stored * kPastTies, *DataType::Quantized(type.storage(), 1)),
                    type.scale(), type.zero_point());
}

}  // namespace quern::mge
