#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// An optional input or output may be absent.
using Values = std::vector<std::optional<ValueId>>;

// The names of a graph, a body or one call of a function.
struct Scope {
  // A name from around a body is captured, so the result is always one of `builder`'s values.
  absl::StatusOr<std::optional<ValueId>> Find(std::string_view name) const {
    if (name.empty()) return std::nullopt;
    if (const auto found = values.find(name); found != values.end()) return found->second;
    if (outer == nullptr)
      return InvalidArgument("tensor '", name,
                             "' is not an input, a constant or any node's output");
    ABSL_ASSIGN_OR_RETURN(std::optional<ValueId> id, outer->Find(name));
    return id && outer->builder != builder ? builder->Capture(*id) : id;
  }

  template <typename Names>
  absl::StatusOr<Values> FindAll(const Names& names) const {
    Values found;
    for (std::string_view name : names) {
      ABSL_ASSIGN_OR_RETURN(found.emplace_back(), Find(name));
    }
    return found;
  }

  // Whether only a request can tell what the value is. It captures nothing.
  bool IsUnknown(std::string_view name) const {
    const auto found = values.find(name);
    if (found == values.end()) return outer != nullptr && outer->IsUnknown(name);
    return found->second && builder->value(*found->second).form.is_unknown();
  }

  GraphBuilder* builder;
  // There is one for each builder.
  Dequantizations* dequantizations;
  // Only a body sees the names around it.
  const Scope* outer = nullptr;
  int64_t opset = 0;
  int depth = 0;
  // Of its nodes' names.
  std::string prefix;
  absl::flat_hash_map<std::string, std::optional<ValueId>> values;
};

}  // namespace quern::onnx_import
