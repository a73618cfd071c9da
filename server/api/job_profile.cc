#include "server/api/job_profile.h"

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "graph/ir/packed_strings.h"
#include "server/api/quern_messages.h"
#include "server/engine/tuning/tournament.h"
#include "server/models/ensemble/ensemble.h"

namespace quern::api {
namespace {

// A graph of nothing but the model's inputs, for reading shapes.
Graph InputsAsGraph(const Ports& ports) {
  Graph graph;
  for (const Port& port : ports.inputs) {
    if (port.is_shown()) graph.inputs.push_back(graph.AddValue({port.name, port.type}));
  }
  return graph;
}

absl::StatusOr<std::vector<NamedInput>> MakeUpInputs(const Graph& graph, std::string_view shapes,
                                                     MemoryBudget& memory,
                                                     std::vector<Output>& tensors) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Signature> given, ParseSignatures(shapes, graph));
  if (given.size() > 1) return InvalidArgument("expected one set of shapes, got ", given.size());
  const Signature signature = given.empty() ? DefaultSignature(graph) : given[0];
  ABSL_RETURN_IF_ERROR(CheckSignature(signature, graph));
  std::vector<NamedInput> inputs;
  tensors.resize(signature.size());
  for (size_t i = 0; i < signature.size(); ++i) {
    const Value& input = graph.values[graph.inputs[i]];
    ABSL_ASSIGN_OR_RETURN(Datum ones,
                          Datum::Filled({input.type.data_type, signature[i]}, 1, memory));
    ABSL_ASSIGN_OR_RETURN(tensors[i], std::move(ones).TakeOutput(memory));
    inputs.push_back(
        {input.name, tensors[i].type, PackedData(tensors[i].type, tensors[i].data.data())});
  }
  return inputs;
}

class JobProfiler {
 public:
  JobProfiler(MemoryBudget& memory, const Observer& observer)
      : memory_(memory), observer_(observer) {}

  // `path` names the steps that lead to the model.
  absl::StatusOr<Ticket::Results> Run(const std::shared_ptr<Model>& model,
                                      std::vector<NamedInput> inputs, const std::string& path) {
    if (const GraphModel* graph = AsGraph(model)) return RunGraph(*graph, inputs, path);
    if (const auto* ensemble = dynamic_cast<const Ensemble*>(model.get()))
      return RunSteps(*ensemble, inputs, path);
    return RunPython(model, std::move(inputs), path);
  }

  // Each graph as its last request went, and a Python model as its requests went on average.
  absl::Status Recall(const Model& model, const std::string& path) {
    if (const auto* ensemble = dynamic_cast<const Ensemble*>(&model)) {
      ABSL_ASSIGN_OR_RETURN(const Cast cast, ensemble->FindCast());
      for (const Wiring::Step& step : cast.wiring->steps) {
        const Model& own = *cast.models[step.listed_at];
        ABSL_RETURN_IF_ERROR(Recall(own, PathTo(own, path)));
      }
    } else if (const Statistics counted = model.statistics(); counted.successes == 0) {
      profile.set_later_stages(profile.later_stages() + 1);
    } else if (const auto* graph = dynamic_cast<const GraphModel*>(&model)) {
      if (auto last = graph->program().last_itinerary())
        return AddGraph(*graph, std::move(last), path);
    } else {
      AddPython(model, path, absl::ToDoubleSeconds(counted.times.computing / counted.successes),
                "the mean of its requests so far");
    }
    return absl::OkStatus();
  }

  v1::Profile profile;

 private:
  static std::string PathTo(const Model& step, const std::string& path) {
    return absl::StrCat(path, path.empty() ? "" : "/", step.name());
  }
  uint32_t next_stage() const {
    return profile.nodes().empty() ? 0 : profile.nodes().rbegin()->stage() + 1;
  }

  absl::Status AddGraph(const GraphModel& model, const Subject& subject, const std::string& path) {
    ABSL_ASSIGN_OR_RETURN(v1::Profile own,
                          ProfileProgram(model.program().placed(), subject, observer_));
    profile.set_planning_seconds(profile.planning_seconds() + own.planning_seconds());
    for (const uint32_t first = next_stage(); v1::NodeProfile& node : *own.mutable_nodes()) {
      node.set_name(absl::StrCat(path, "/", node.name()));
      node.set_stage(first + node.stage());
      *profile.add_nodes() = std::move(node);
    }
    return absl::OkStatus();
  }

  void AddPython(const Model& model, const std::string& path, double seconds,
                 std::string_view reason) {
    const uint32_t stage = next_stage();
    v1::NodeProfile& node = *profile.add_nodes();
    node.set_name(path.empty() ? model.name() : path);
    node.set_stage(stage);
    node.add_operators("Python");
    node.set_device(QUERN_DEVICE_KIND_CPU);
    node.set_algorithm("python");
    node.set_reason(reason);
    node.set_runs(1);
    node.set_seconds(seconds);
  }

  absl::StatusOr<Ticket::Results> RunGraph(const GraphModel& model,
                                           std::span<const NamedInput> inputs,
                                           const std::string& path) {
    ABSL_ASSIGN_OR_RETURN(const JoinedInputs joined, model.AdmitAlone(inputs, memory_));
    ABSL_RETURN_IF_ERROR(AddGraph(model, joined.inputs, path));
    const Program::Placed program = model.program().placed();
    Inspector::Previews previews;
    ABSL_ASSIGN_OR_RETURN(Interpreter::Data data,
                          Inspector(program.context, observer_, previews)
                              .Run(program.routine, program.Arguments(joined.inputs)));
    Ticket::Results results;
    for (const Port& port : model.ports().outputs) {
      Datum& datum = data[results.size()];
      if (!datum.is_tensor())
        return InvalidArgument("output '", port.name, "' is ", datum.ToString());
      ABSL_RETURN_IF_ERROR(datum.MakeRowMajor(memory_));
      ABSL_ASSIGN_OR_RETURN(Output output, std::move(datum).TakeOutput(memory_));
      ABSL_ASSIGN_OR_RETURN(output.type.shape, port.Present(output.type.shape));
      results.emplace_back(std::move(output));
    }
    return results;
  }

  absl::StatusOr<Ticket::Results> RunPython(const std::shared_ptr<Model>& model,
                                            std::vector<NamedInput> inputs,
                                            const std::string& path) {
    const InferRequest request{
        .inputs = std::move(inputs),
        .terms = {.has_left = observer_.cancelled, .memory = &memory_, .trial_instance = 0}};
    std::vector<double> seconds(3);
    InferResponse response;
    for (double& own : seconds) {
      const absl::Time start = absl::Now();
      ABSL_ASSIGN_OR_RETURN(response, InferAndWait(model, request));
      own = absl::ToDoubleSeconds(absl::Now() - start);
    }
    AddPython(*model, path, Median(seconds),
              model->is_decoupled() ? "until its first response" : "runs in a worker");
    Ticket::Results results(model->ports().outputs.size());
    for (auto& [port, output] : response.outputs)
      results[port - model->ports().outputs.data()] = std::move(output);
    return results;
  }

  absl::StatusOr<Ticket::Results> RunSteps(const Ensemble& ensemble,
                                           std::span<const NamedInput> inputs,
                                           const std::string& path) {
    ABSL_ASSIGN_OR_RETURN(const Cast cast, ensemble.FindCast());
    ABSL_ASSIGN_OR_RETURN(const Program::Inputs admitted,
                          ensemble.ports().Admit(inputs, Ports::Sender::kClient));
    // Each tensor, if it has been given, and the port that gave it.
    Ticket::Results tensors(cast.wiring->producers.size());
    std::vector<const Port*> givers(tensors.size());
    for (size_t i = 0; i < admitted.data.size(); ++i) {
      if (admitted.data[i] == nullptr) continue;
      givers[i] = &ensemble.ports().inputs[i];
      Output& input =
          tensors[i].emplace(TensorType{givers[i]->type.data_type, admitted.signature[i]});
      input.data = PackedData(input.type, admitted.data[i]);
    }
    for (size_t left = cast.wiring->steps.size(); const Wiring::Step& step : cast.wiring->steps) {
      const std::shared_ptr<Model>& model = cast.models[step.listed_at];
      std::vector<NamedInput> own;
      for (const auto& [index, tensor] : step.inputs) {
        const Port& port = model->ports().inputs[index];
        if (const std::optional<Output>& given = tensors[tensor]) {
          own.push_back(
              {port.name,
               {given->type.data_type, ShapeAtPort(given->type.shape, *givers[tensor], port)},
               given->data});
        }
      }
      absl::StatusOr<Ticket::Results> results = Run(model, std::move(own), PathTo(*model, path));
      if (!results.ok()) profile.set_later_stages(profile.later_stages() + left);
      ABSL_RETURN_IF_ERROR(results.status()).SetPrepend() << "step '" << model->name() << "': ";
      for (const auto& [index, tensor] : step.outputs) {
        tensors[tensor] = std::move((*results)[index]);
        givers[tensor] = &model->ports().outputs[index];
      }
      --left;
    }
    Ticket::Results outputs;
    for (const auto& [index, tensor] : cast.wiring->outputs) {
      if (std::optional<Output>& output = outputs.emplace_back(std::move(tensors[tensor])))
        output->type.shape =
            ShapeAtPort(output->type.shape, *givers[tensor], ensemble.ports().outputs[index]);
    }
    return outputs;
  }

  MemoryBudget& memory_;
  const Observer& observer_;
};

}  // namespace

absl::StatusOr<v1::Profile> ProfileJob(Engine& engine, const std::shared_ptr<Model>& model,
                                       const Question& question, const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckAsksOneThing(question));
  MemoryBudget memory = engine.cpu().memory().ForRequest();
  JobProfiler profiler(memory, observer);
  v1::Profile& profile = profiler.profile;
  if (question.last) {
    if (model->statistics().successes == 0)
      return absl::FailedPreconditionError(
          absl::StrCat("model '", model->name(), "' has served no request yet"));
    ABSL_RETURN_IF_ERROR(profiler.Recall(*model, ""));
  } else {
    const bool is_made_up = question.inputs.empty();
    const Graph graph = InputsAsGraph(model->ports());
    std::vector<Output> tensors;
    ABSL_ASSIGN_OR_RETURN(const std::vector<NamedInput> inputs,
                          is_made_up ? MakeUpInputs(graph, question.shapes, memory, tensors)
                                     : ReadInputs(question, memory, tensors));
    for (const NamedInput& input : inputs) {
      absl::StrAppend(profile.mutable_shapes(), profile.shapes().empty() ? "" : " ", input.name,
                      "=", absl::StrJoin(input.type.shape, ","));
    }
    absl::Status status = profiler.Run(model, inputs, "").status();
    // A step may well reject made-up data, and those before it are still worth showing.
    if (!status.ok() && (!is_made_up || profile.nodes().empty() || absl::IsCancelled(status)))
      return status;
  }
  for (const v1::NodeProfile& node : profile.nodes())
    profile.set_seconds(profile.seconds() + node.seconds());
  for (v1::NodeProfile& node : *profile.mutable_nodes())
    node.set_share(node.seconds() / profile.seconds());
  return std::move(profile);
}

}  // namespace quern::api
