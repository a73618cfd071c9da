#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/node_emitter.h"

namespace quern::onnx_import {

// One ONNX node as a lowering sees it, free of protobuf. After an error the getters return harmless
// values.
class OnnxNode : public NodeEmitter {
 public:
  using AttributeMap =
      std::map<std::string, std::variant<Dims, Floats, std::string, Tensor>, std::less<>>;

  OnnxNode(GraphBuilder& builder, std::string name, int64_t opset,
           std::vector<std::optional<ValueId>> inputs, AttributeMap attributes);

  int64_t opset() const { return opset_; }

  bool HasInput(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  ValueId Input(size_t index);
  // Up to the last that is present.
  std::vector<ValueId> Inputs();

  bool HasAttribute(std::string_view name) const { return attributes_.contains(name); }
  // Each attribute can be taken once. Any that is left untaken is an error, because ignoring one
  // could give a wrong answer.
  template <typename T>
  std::optional<T> Take(std::string_view name) {
    const auto found = attributes_.find(name);
    if (found == attributes_.end()) return std::nullopt;
    auto value = std::move(attributes_.extract(found).mapped());
    if (T* typed = std::get_if<T>(&value)) return std::move(*typed);
    Fail(InvalidArgument("attribute '", name, "' has the wrong type"));
    return std::nullopt;
  }
  Dims Ints(std::string_view name) { return Take<Dims>(name).value_or(Dims()); }
  int64_t Int(std::string_view name, int64_t absent) { return Number(name, absent); }
  double Float(std::string_view name, double absent) { return Number(name, absent); }
  void Ignore(const std::string& name) { attributes_.erase(name); }
  // Lists that later opsets moved from an attribute to an input, which must be constant.
  std::optional<Dims> IntsFromAttributeOrInput(std::string_view name, size_t index);

  // All that are left, as the IR's.
  Attributes TakeAttributes();

  // The first error, or else one for an attribute that is left.
  absl::Status Finish() const;

 private:
  template <typename T>
  T Number(std::string_view name, T absent) {
    const std::vector<T> list = Take<std::vector<T>>(name).value_or(std::vector<T>{absent});
    if (list.size() == 1) return list[0];
    Fail(InvalidArgument("attribute '", name, "' must be one number"));
    return absent;
  }

  int64_t opset_;
  std::vector<std::optional<ValueId>> inputs_;
  AttributeMap attributes_;
};

}  // namespace quern::onnx_import
