#pragma once

#include <type_traits>

#include "graph/ir/node_emitter.h"

namespace quern {

// A value together with its emitter, so that a lowering can be written as a formula. Arithmetic on
// shapes is written the same way, on int64 lists, and disappears once the shapes are known.
class Expression {
 public:
  Expression(NodeEmitter& emitter, ValueId id) : emitter_(&emitter), id_(id) {}
  // NOLINTNEXTLINE(google-explicit-constructor): it is that value.
  operator ValueId() const { return id_; }

  NodeEmitter& emitter() const { return *emitter_; }
  TensorType type() const { return emitter_->Type(id_); }
  DataType data_type() const { return type().data_type; }
  int64_t rank() const { return type().rank(); }
  // kOpen if it is not known yet, or if there is no such axis. An axis may count from the end.
  int64_t KnownExtent(int64_t axis) const;

  // With this as the first input.
  Expression Emit(std::string_view op, std::vector<ValueId> others = {},
                  Attributes attributes = {}) const;
  Expression Apply(const std::string& mode, std::vector<ValueId> others = {}) const {
    return Emit("Elemwise", std::move(others), {{"mode", mode}});
  }
  Expression To(DataType type) const { return {*emitter_, emitter_->ConvertLoosely(id_, type)}; }
  // A scalar of this one's type, and a list of int64.
  Expression Scalar(double value) const {
    return {*emitter_, emitter_->EmitScalar(value, data_type())};
  }
  Expression List(const Dims& values) const { return {*emitter_, emitter_->EmitInts(values)}; }

  std::optional<Tensor> constant() const { return emitter_->Constant(id_); }
  // For one integer or bool.
  std::optional<int64_t> KnownValue() const;

  // Lists of extents.
  Expression Shape() const { return Emit("Shape"); }
  Expression Extents(const Dims& axes) const { return Shape().Gather(List(axes)); }
  Expression Extent(int64_t axis) const { return Extents({axis}); }
  Expression ShapeWith(int64_t axis, Expression extent) const;
  // The product of the extents in [begin, end), as a list of one.
  Expression Size(int64_t begin, int64_t end) const;

  // To these lists, joined. A 0 in them is an extent like any other.
  Expression Reshape(const std::vector<Expression>& lists) const;
  // These two are for a tensor of one element.
  Expression AsScalar() const { return Reshape({}); }
  Expression AsCount() const { return To(DataType::kInt64).Reshape({List({1})}); }
  Expression Flat() const { return Reshape({Size(0, rank())}); }
  Expression Broadcast(ValueId shape) const { return Emit("Broadcast", {shape}); }
  Expression Transpose(const Dims& permutation) const {
    return {*emitter_, emitter_->Transpose(id_, permutation)};
  }
  Expression MoveAxis(int64_t from, int64_t to) const;
  Expression Unsqueeze(const Dims& axes) const { return Emit("Unsqueeze", {}, {{"axes", axes}}); }
  Expression Squeeze(const Dims& axes) const { return Emit("Squeeze", {}, {{"axes", axes}}); }
  // For a list: views it along this axis of a tensor of this rank.
  Expression Along(int64_t axis, int64_t rank) const;
  Expression Slice(int64_t axis, ValueId begin, ValueId end) const {
    return Emit("Slice", {begin, end, List({axis})});
  }
  Expression Part(int64_t axis, int64_t begin, int64_t end) const {
    return Slice(axis, List({begin}), List({end}));
  }
  Expression Gather(ValueId indices, int64_t axis = 0) const {
    return Emit("Gather", {indices}, {{"axis", Dims{axis}}});
  }
  // The axes stay, with extent 1.
  Expression Reduce(const std::string& mode, const Dims& axes) const {
    return Emit("Reduce", {}, {{"mode", mode}, {"axes", axes}});
  }
  // For a list of one: 0, 1, ... up to before it.
  Expression Iota() const { return Emit("Iota"); }
  // For bools.
  Expression Select(ValueId if_true, ValueId if_false) const {
    return Emit("Select", {if_true, if_false});
  }

 private:
  NodeEmitter* emitter_;
  ValueId id_;
};

// There must be at least one part.
Expression Concatenate(const std::vector<Expression>& parts, int64_t axis = 0);

// Computes only one of the two. The condition must follow from shapes, or it costs a stage.
Expression Branch(Expression condition, Expression if_true, Expression if_false);

// begin, begin + 1, ... up to before end.
Dims Range(int64_t begin, int64_t end);

// An expression and another or a number, in either order. The number takes the expression's type.
template <typename T>
concept Operand = std::is_same_v<T, Expression> || std::is_arithmetic_v<T>;
template <typename A, typename B>
concept Operands = Operand<A> && Operand<B> && (std::is_class_v<A> || std::is_class_v<B>);

template <typename A, Operands<A> B>
Expression Binary(const std::string& mode, A a, B b) {
  if constexpr (std::is_arithmetic_v<A>) {
    return Binary(mode, b.Scalar(static_cast<double>(a)), b);
  } else if constexpr (std::is_arithmetic_v<B>) {
    return Binary(mode, a, a.Scalar(static_cast<double>(b)));
  } else {
    // Integers divide towards zero, as in ONNX.
    return a.Apply(mode == "TRUE_DIV" && !IsFloat(a.data_type()) ? "TRUNC_DIV" : mode, {b});
  }
}

inline Expression operator-(Expression a) { return a.Apply("NEGATE"); }
// clang-format off
template <typename A, Operands<A> B> Expression operator+(A a, B b) { return Binary("ADD", a, b); }
template <typename A, Operands<A> B> Expression operator-(A a, B b) { return Binary("SUB", a, b); }
template <typename A, Operands<A> B> Expression operator*(A a, B b) { return Binary("MUL", a, b); }
template <typename A, Operands<A> B> Expression operator/(A a, B b) { return Binary("TRUE_DIV", a, b); }
template <typename A, Operands<A> B> Expression FloorMod(A a, B b) { return Binary("FLOOR_MOD", a, b); }
template <typename A, Operands<A> B> Expression Max(A a, B b) { return Binary("MAX", a, b); }
template <typename A, Operands<A> B> Expression Min(A a, B b) { return Binary("MIN", a, b); }
template <typename A, Operands<A> B> Expression Less(A a, B b) { return Binary("LT", a, b); }
template <typename A, Operands<A> B> Expression AtMost(A a, B b) { return Binary("LEQ", a, b); }
template <typename A, Operands<A> B> Expression Equal(A a, B b) { return Binary("EQ", a, b); }
// clang-format on

}  // namespace quern
