#pragma once

#include "absl/container/flat_hash_set.h"
#include "graph/onnx/functions.h"
#include "graph/onnx/scope.h"
#include "graph/onnx/tensors.h"

namespace quern::onnx_import {

// Collects the nodes of one scope that cannot be lowered at load, because they need a rank that
// only a request gives. They become one Deferred node, which holds them as a model of their own.
class Deferral {
 public:
  // Whether the node reads such a value, or the output of a node that is here already.
  bool MustTake(const onnx::NodeProto& node, const Scope& scope) const;
  // It must outlive the deferral. Nodes come in an order in which they can run.
  void Take(const onnx::NodeProto& node);
  bool Computes(std::string_view name) const { return computed_.contains(name); }
  // Whether a node may have side effects, and so must run even if nothing reads it.
  bool must_run() const { return must_run_; }

  // With `exact`, the nodes need the extents of their inputs too. Gives a value for each name in
  // `results`. The model's size comes out of `budget_bytes`.
  struct Context {
    const Functions& functions;
    TensorTable& tensors;
    int64_t& budget_bytes;
  };
  absl::StatusOr<std::vector<ValueId>> Emit(const std::vector<std::string>& results, bool exact,
                                            const Scope& scope, const Context& context) const;

 private:
  std::vector<const onnx::NodeProto*> nodes_;
  absl::flat_hash_set<std::string> computed_;
  bool must_run_ = false;
};

}  // namespace quern::onnx_import
