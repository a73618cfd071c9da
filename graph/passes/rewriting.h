// For passes that replace single nodes by what they find upstream of them. A replacement equals
// the node whoever else reads its inputs, so a rule never has to remove anything.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/ir/expression.h"
#include "graph/passes/passes.h"

namespace quern {

// Answers questions about how values are computed. Each gives nothing if the form is another.
class Matcher {
 public:
  explicit Matcher(const Graph& graph)
      : graph_(graph), producers_(FindProducers(graph)), uses_(CountUses(graph)) {}

  const Value& value(ValueId id) const { return graph_.values[id]; }
  bool IsReadOnce(ValueId id) const { return uses_[id] == 1; }

  const Node* Producer(ValueId id, std::string_view op) const;
  const Node* Elemwise(ValueId id, std::string_view mode) const;
  // Of a float32 constant with one element.
  std::optional<double> Scalar(ValueId id) const;

  // x, for x * scalar, scalar * x or x / scalar, and otherwise the value itself times 1.
  struct Scaled {
    ValueId x;
    double factor;
  };
  Scaled WithoutFactor(ValueId id) const;
  // x, for x + scalar or scalar + x.
  struct Shifted {
    ValueId x;
    double term;
  };
  std::optional<Shifted> WithoutTerm(ValueId id) const;

 private:
  const Graph& graph_;
  const std::vector<const Node*> producers_;
  const std::vector<int> uses_;
};

struct Replacement {
  std::string_view op;
  std::vector<ValueId> inputs;
  Attributes attributes;
};
using Rule = std::optional<Replacement> (*)(const Matcher&, const Node&);

// In the graph's order, so a rule sees earlier replacements. One that is invalid or would change
// the node's type is not made. The readers of an Identity read its input instead.
absl::StatusOr<bool> Rewrite(Graph& graph, const PassContext& context, std::span<const Rule> rules);

// Makes a value of the graph an operand of a formula.
using AsOperand = std::function<Expression(ValueId)>;
// Gives a formula that equals the node's one output.
using FormulaRule =
    std::function<std::optional<Expression>(const Matcher&, const Node&, const AsOperand&)>;

// As Rewrite, for replacements of several nodes. The rule sees the graph as it was before.
bool RewriteAsFormulas(Graph& graph, const PassContext& context, const FormulaRule& rule);

// Whether the device has a kernel for the operator, as it shows on float32 tensors of these shapes.
// The last is the output's. No inference runs, so the attributes must need no completion by it.
bool DeviceRuns(const PassContext& context, std::string_view name, const std::vector<Dims>& shapes,
                Attributes attributes = {});
// Such a problem, with tensors of any type.
Problem SampleProblem(const PassContext& context, std::string_view name,
                      const std::vector<TensorType>& types, Attributes attributes = {});

}  // namespace quern
