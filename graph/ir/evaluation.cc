#include "graph/ir/evaluation.h"

#include <algorithm>
#include <cstring>
#include <deque>

namespace quern {
namespace {

void CopyElements(const Tensor& source, const Layout& from, std::string& target, const Layout& to) {
  const int64_t bytes = ElementBytes(source.type().data_type);
  for (int64_t i = 0, count = ElementCount(from.shape()); i < count; ++i) {
    std::memcpy(&target[to.OffsetOf(i) * bytes], &source.bytes()[from.OffsetOf(i) * bytes], bytes);
  }
}

bool IsSmallList(const TensorType& type) {
  const DataType own = type.data_type;
  return (own == DataType::kInt64 || own == DataType::kInt32 || own == DataType::kBool) &&
         IsStatic(type.shape) && type.elements() <= kMaxEvaluatedElements;
}

Dims Elements(const Tensor& list) {
  return list.type().data_type == DataType::kBool ? Dims(list.bytes().begin(), list.bytes().end())
                                                  : *list.ToInts();
}

Dims Elements(const Value& list) {
  return list.constant ? Elements(*list.constant) : list.KnownElements();
}

Value StandIn(const TensorType& type, const Dims& elements) {
  return {"", type, *Tensor::FromInts(type, elements)};
}

// The unknown elements are moved like any others.
Dims MoveElements(const Operator& op, NodeView node) {
  std::deque<Value> stand_ins;
  std::vector<const Value*> inputs(node.inputs.begin(), node.inputs.end());
  for (const Value*& input : std::span(inputs).first(op.parts != nullptr ? inputs.size() : 1)) {
    if (!IsSmallList(input->type)) return {};
    input =
        &stand_ins.emplace_back(StandIn({DataType::kInt64, input->type.shape}, Elements(*input)));
  }
  const std::optional<Tensor> moved =
      Evaluate(op, {node.attributes, inputs, {DataType::kInt64, node.output.shape}});
  return moved ? Elements(*moved) : Dims();
}

// An element is known if all that it is made of are.
Dims CombineElements(const Operator& op, NodeView node) {
  std::deque<Value> stand_ins;
  std::vector<const Value*> inputs;
  std::vector<bool> unknown(node.output.elements());
  for (const Value* input : node.inputs) {
    if (!IsSmallList(input->type) || (!input->constant && input->known_part.empty())) return {};
    const Dims elements = Elements(*input);
    const Layout layout = Layout::Dense(input->type.shape).BroadcastTo(node.output.shape);
    for (int64_t i = 0; i < std::ssize(unknown); ++i) {
      if (elements[layout.OffsetOf(i)] == kUnknownElement) unknown[i] = true;
    }
    inputs.push_back(&stand_ins.emplace_back(StandIn(input->type, elements)));
  }
  const std::optional<Tensor> combined = Evaluate(op, {node.attributes, inputs, node.output});
  Dims elements = combined ? Elements(*combined) : Dims();
  for (size_t i = 0; i < elements.size(); ++i) {
    if (unknown[i]) elements[i] = kUnknownElement;
  }
  return elements;
}

}  // namespace

std::optional<Tensor> Evaluate(const Operator& op, NodeView node) {
  if (op.has_side_effects || !IsStatic(node.output.shape)) return {};
  const bool small = node.output.elements() <= kMaxEvaluatedElements;
  if (op.evaluate != nullptr) return small ? op.evaluate(node) : std::nullopt;
  if (op.view == nullptr && op.parts == nullptr) return {};
  if (!node.InputsAreConstant()) return {};
  const Layout output = Layout::Dense(node.output.shape);
  std::string bytes(small ? node.output.bytes() : 0, 0);
  if (op.view != nullptr) {
    const Tensor& source = *node.inputs[0]->constant;
    const Layout view = *op.view(node, Layout::Dense(source.type().shape));
    if (view == output && node.output.elements() == source.type().elements()) {
      return source.Reinterpreted(node.output);
    }
    if (!small) return {};
    CopyElements(source, view, bytes, output);
  } else {
    if (!small) return {};
    const std::vector<Layout> parts = op.parts(node, output);
    for (size_t i = 0; i < parts.size(); ++i) {
      CopyElements(*node.inputs[i]->constant, Layout::Dense(parts[i].shape()), bytes, parts[i]);
    }
  }
  return *Tensor::FromBytes(node.output, std::move(bytes));
}

Dims EvaluateInPart(const Operator& op, NodeView node) {
  if (!IsSmallList(node.output)) return {};
  if (op.reads_only_shape) {
    Dims extents = node.inputs[0]->type.shape;
    std::ranges::replace(extents, kOpen, kUnknownElement);
    return extents;
  }
  if (op.view != nullptr || op.parts != nullptr || op.picks_elements) return MoveElements(op, node);
  return op.is_elementwise || op.broadcasts ? CombineElements(op, node) : Dims();
}

}  // namespace quern
