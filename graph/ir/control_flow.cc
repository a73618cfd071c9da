#include "graph/ir/control_flow.h"

namespace quern {
namespace {

// Appends what the body captures to `inputs`.
absl::StatusOr<Body> WriteBody(GraphBuilder& outer, const std::vector<ValueType>& parameter_types,
                               BodyWriter write, std::vector<ValueId>& inputs) {
  ABSL_ASSIGN_OR_RETURN(GraphBuilder builder, GraphBuilder::Within(outer));
  std::vector<ValueId> parameters;
  parameters.reserve(parameter_types.size());
  for (const ValueType& type : parameter_types) parameters.push_back(builder.AddParameter(type));
  ABSL_ASSIGN_OR_RETURN(std::vector<ValueId> outputs, write(builder, parameters));
  inputs.insert(inputs.end(), builder.captured().begin(), builder.captured().end());
  return std::make_shared<const Graph>(std::move(builder).FinishBody(std::move(outputs)));
}

}  // namespace

Body FailingBranch(bool which, const absl::Status& cause) {
  const std::string_view prefix = which ? "then_branch: " : "else_branch: ";
  const std::string message =
      absl::StrCat(cause.message().starts_with(prefix) ? "" : prefix, cause.message());
  return std::make_shared<const Graph>(Graph{.failure = {cause.code(), message}});
}

absl::StatusOr<std::vector<ValueId>> AddIf(GraphBuilder& builder, const std::string& name,
                                           ValueId condition, BodyWriter if_true,
                                           BodyWriter if_false) {
  std::vector<ValueId> inputs = {condition};
  std::vector<Body> bodies;
  for (bool which : {true, false}) {
    const absl::StatusOr<Body> body = WriteBody(builder, {}, which ? if_true : if_false, inputs);
    if (!body.ok() && !IsGraphsFault(body.status())) return body.status();
    bodies.push_back(body.ok() ? *body : FailingBranch(which, body.status()));
  }
  return builder.AddNode(name, "If", std::move(inputs), {}, std::move(bodies));
}

absl::StatusOr<std::vector<ValueId>> AddLoop(GraphBuilder& builder, const std::string& name,
                                             std::vector<ValueId> inputs, BodyWriter body) {
  if (inputs.size() < 2) return InvalidArgument("expected a trip count and a condition");
  const size_t carried = inputs.size() - 2;
  std::vector<ValueType> types = {{{DataType::kInt64, {}}}, {{DataType::kBool, {}}}};
  for (ValueId input : std::span(inputs).last(carried))
    types.push_back(builder.value(input).full_type());
  // Each round but the last widens a type, which can happen only a few times to each.
  for (;; inputs.resize(2 + carried)) {
    ABSL_ASSIGN_OR_RETURN(const Body written, WriteBody(builder, types, body, inputs));
    if (written->outputs.size() < 1 + carried) {
      return InvalidArgument("expected its body to give a condition and ", carried,
                             " carried values, got ", written->outputs.size(), " outputs");
    }
    const std::vector<ValueType> assumed = types;
    for (size_t i = 0; i < carried; ++i)
      types[2 + i] = Join(types[2 + i], written->values[written->outputs[1 + i]].full_type());
    if (types != assumed) continue;
    return builder.AddNode(name, "Loop", std::move(inputs),
                           {{"carried", Dims{static_cast<int64_t>(carried)}}}, {written});
  }
}

}  // namespace quern
