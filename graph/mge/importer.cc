#include "graph/mge/importer.h"

#include "absl/strings/str_join.h"
#include "graph/ir/graph_source.h"
#include "graph/mge/lowerings.h"
#include "graph/mge/open_axes.h"
#include "graph/mge/operator_names.h"

namespace quern {
namespace mge {
namespace {

// Writes a network once, for one shape of each input.
class NetworkLowering {
 public:
  NetworkLowering(const Network& network, const InputShapes& shapes,
                  const OperatorRegistry& registry, const GraphLimits& limits)
      : network_(network), next_shape_(shapes.begin()), builder_(registry, limits) {
    for (const Operation& operation : network.operations) {
      if (operation.type == kUpdateOperator && !operation.inputs.empty())
        updated_.insert(operation.inputs[0]);
    }
  }

  absl::StatusOr<Graph> Run() && {
    for (const Operation& operation : network_.operations)
      ABSL_RETURN_IF_ERROR(Add(operation)).SetPrepend()
          << ErrorPrefix(operation.name, operation.type);
    std::vector<std::string> outputs;
    for (ValueNumber number : network_.outputs) {
      ABSL_ASSIGN_OR_RETURN(const Made output, Find(number), _.SetPrepend() << "graph output: ");
      outputs.push_back(UniqueName(output.name, "output"));
      ABSL_RETURN_IF_ERROR(builder_.Bind(outputs.back(), output.id));
    }
    return std::move(builder_).Finish(outputs);
  }

 private:
  struct Made {
    ValueId id;
    std::string_view name;
  };

  // The file's names are optional, and need not differ.
  std::string UniqueName(std::string_view given, std::string_view otherwise) {
    const std::string stem(given.empty() ? otherwise : given);
    std::string name = stem;
    while (!names_.try_emplace(name, 1).second) name = absl::StrCat(stem, "_", ++names_[stem]);
    return name;
  }

  absl::StatusOr<Made> Find(ValueNumber number) const {
    const auto found = made_.find(number);
    if (found == made_.end()) return InvalidArgument("no earlier node gives value ", number);
    if (found->second.id == kTrainingOutput)
      return Unimplemented("value ", number, " is a statistic that serves only training");
    return found->second;
  }

  absl::StatusOr<ValueId> AddTensor(const Operation& operation, size_t index) {
    const StoredTensor& tensor = operation.tensors[index];
    const std::string& name = tensor.name.empty() ? operation.output_names[index] : tensor.name;
    if (tensor.data && updated_.contains(operation.outputs[index]))
      return builder_.AddVariable(UniqueName(name, "variable"), *tensor.data);
    if (tensor.data) return builder_.AddConstant(*tensor.data);
    const std::string input = UniqueName(name, "input");
    ABSL_RETURN_IF_ERROR(
        builder_.AddInput(input, {TensorType{tensor.type.data_type, *next_shape_++}}));
    return builder_.Find(input);
  }

  absl::StatusOr<Results> Lower(const Operation& operation, const Lowering& lowering) {
    Results results;
    if (!lowering.lower) {
      for (size_t i = 0; i < operation.tensors.size(); ++i) {
        ABSL_ASSIGN_OR_RETURN(results.emplace_back(), AddTensor(operation, i));
      }
      return results;
    }
    std::vector<ValueId> inputs;
    for (ValueNumber number : operation.inputs) {
      ABSL_ASSIGN_OR_RETURN(const Made input, Find(number));
      inputs.push_back(input.id);
    }
    MgeNode node({builder_, network_.release, plain_images_}, operation, std::move(inputs));
    results = lowering.lower(node);
    ABSL_RETURN_IF_ERROR(node.status());
    return results;
  }

  absl::Status Add(const Operation& operation) {
    const Lowering& lowering = *FindLowering(operation.type);
    if (const size_t count = lowering.count_outputs(operation); count != operation.outputs.size())
      return InvalidArgument("expected ", count, " outputs, got ", operation.outputs.size());
    ABSL_ASSIGN_OR_RETURN(const Results results, Lower(operation, lowering));
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      if (!made_.try_emplace(operation.outputs[i], results[i], operation.output_names[i]).second)
        return InvalidArgument("value ", operation.outputs[i], " is given twice");
    }
    return absl::OkStatus();
  }

  const Network& network_;
  InputShapes::const_iterator next_shape_;
  GraphBuilder builder_;
  absl::flat_hash_set<ValueNumber> updated_;
  absl::flat_hash_map<ValueNumber, Made> made_;
  // For each name in use, the last number appended to it.
  absl::flat_hash_map<std::string, int> names_;
  PlainImages plain_images_;
};

InputShapes TracedShapes(const Network& network) {
  InputShapes shapes;
  for (const Operation& operation : network.operations) {
    if (operation.type != kInputOperator) continue;
    for (const StoredTensor& tensor : operation.tensors) shapes.push_back(tensor.type.shape);
  }
  return shapes;
}

std::string DescribeInputs(const Graph& graph) {
  return absl::StrJoin(graph.inputs, " ", [&](std::string* out, ValueId id) {
    const Value& input = graph.values[id];
    absl::StrAppend(out, input.name, "=", absl::StrJoin(input.type.shape, ","));
  });
}

}  // namespace
}  // namespace mge

absl::StatusOr<Graph> ImportMge(std::string_view bytes, const OperatorRegistry& registry,
                                const GraphLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(const mge::Network network, mge::ReadNetwork(bytes, limits.nodes));
  const auto lower = [&](const mge::InputShapes& shapes) {
    return mge::NetworkLowering(network, shapes, registry, limits).Run();
  };
  const mge::InputShapes traced = mge::TracedShapes(network);
  ABSL_ASSIGN_OR_RETURN(const Graph as_traced, lower(traced));
  // The trials together may handle this many values, which takes a few seconds.
  constexpr int64_t kTrialValues = 2'000'000;
  int64_t size = std::ssize(as_traced.values);
  for (const mge::Operation& operation : network.operations)
    size += 1 + std::ssize(operation.inputs);
  ABSL_ASSIGN_OR_RETURN(
      Graph graph, lower(mge::FindOpenAxes(traced, kTrialValues / size, [&](const auto& shapes) {
        return lower(shapes).ok();
      })));
  graph.properties[kTracedShapesProperty] = mge::DescribeInputs(as_traced);
  return graph;
}

}  // namespace quern
