#include "plugins/sdk/chain.h"

namespace quern::sdk {

std::optional<Chain::Link> Chain::Link::Parse(const Operation& operation) {
  Link link{.inputs = operation.inputs, .output = operation.outputs[0]};
  if (operation.Is("PowC", {"exponent"})) {
    link.mode = "POW_C";
    link.parameters[0] = operation.Floats("exponent")[0];
  } else if (operation.Is("Elemwise", {"mode", "parameters"})) {
    link.mode = operation.Text("mode");
    std::ranges::copy(operation.Floats("parameters"), link.parameters.begin());
  } else {
    return {};
  }
  return link;
}

std::optional<Chain> Chain::Parse(const Problem& problem) {
  if (problem.input_count >= StridedLoop::kMaxOperands || problem.tensors.size() > kMaxTensors)
    return {};
  std::vector<Link> links;
  for (const Operation& operation : problem.operations) {
    std::optional<Link> link = Link::Parse(operation);
    if (!link) return {};
    links.push_back(*std::move(link));
  }
  return Chain{std::move(links), problem.input_count, StridedLoop::OverOutputAndInputs(problem)};
}

}  // namespace quern::sdk
