#include <algorithm>
#include <chrono>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "client/cli/classes.h"
#include "client/cli/commands.h"
#include "client/cli/conversion.h"
#include "client/cli/inputs.h"
#include "client/cli/npy.h"
#include "client/cli/tensor_text.h"
#include "google/protobuf/struct.pb.h"

namespace quern::cli {
namespace {

using client::Tensor;

struct NamedFile {
  const TensorMetadata* tensor;
  std::string path;
};

// Each argument is NAME=FILE, or a FILE for the tensor at its position.
absl::StatusOr<std::vector<NamedFile>> MatchOutputs(const std::vector<std::string>& arguments,
                                                    const TensorList& outputs) {
  std::vector<NamedFile> files;
  for (const std::string& argument : arguments) {
    if (const TensorMetadata* named = NamedBy(argument, outputs)) {
      files.push_back({named, argument.substr(named->name().size() + 1)});
    } else if (std::ssize(files) < outputs.size() &&
               (argument.find('=') == std::string::npos || std::filesystem::exists(argument))) {
      files.push_back({&outputs[static_cast<int>(files.size())], argument});
    } else {
      return MatchesNothing(argument, outputs, "output");
    }
  }
  return files;
}

// For each row of scores along the last axis that is longer than 1.
using Rankings = std::vector<std::vector<ScoredClass>>;

absl::StatusOr<Rankings> RankClasses(const Tensor& output, size_t label_count, size_t top,
                                     bool softmax) {
  const auto axis =
      std::find_if(output.shape.rbegin(), output.shape.rend(), [](int64_t n) { return n != 1; });
  const size_t classes = axis == output.shape.rend() ? 1 : *axis;
  ABSL_ASSIGN_OR_RETURN(const Tensor scores, ConvertTensor(output, "FP32"),
                        _.SetPrepend() << "the scores in '" << output.name << "': ");
  if (label_count != 0 && label_count != classes) {
    return Mistake("'", output.name, "' has ", classes, " classes, but the label file has ",
                   label_count, " lines");
  }
  Rankings rankings;
  for (std::span<const float> rest = scores.values<float>(); !rest.empty();
       rest = rest.subspan(classes)) {
    rankings.push_back(TopClasses(rest.first(classes), top, softmax));
  }
  return rankings;
}

struct Outcome {
  std::vector<Tensor> outputs;
  double seconds = 0;
  Rankings rankings;
  std::vector<std::string> labels;
};

absl::Status PrintAsJson(const Outcome& outcome) {
  google::protobuf::Struct root;
  auto& fields = *root.mutable_fields();
  fields["seconds"].set_number_value(outcome.seconds);
  for (const Tensor& output : outcome.outputs) {
    auto& entry = *fields["outputs"]
                       .mutable_list_value()
                       ->add_values()
                       ->mutable_struct_value()
                       ->mutable_fields();
    entry["name"].set_string_value(output.name);
    entry["datatype"].set_string_value(output.datatype);
    auto& shape = *entry["shape"].mutable_list_value();
    for (int64_t extent : output.shape)
      shape.add_values()->set_number_value(static_cast<double>(extent));
  }
  for (const std::vector<ScoredClass>& ranking : outcome.rankings) {
    auto& list = *fields["classes"].mutable_list_value()->add_values()->mutable_list_value();
    for (const auto& [index, score] : ranking) {
      auto& entry = *list.add_values()->mutable_struct_value()->mutable_fields();
      entry["index"].set_number_value(static_cast<double>(index));
      // JSON has no NaN or infinity.
      std::isfinite(score) ? entry["score"].set_number_value(score)
                           : entry["score"].set_null_value({});
      if (!outcome.labels.empty()) entry["label"].set_string_value(outcome.labels[index]);
    }
  }
  return PrintJson(root);
}

void PrintAsText(const Outcome& outcome, int requests) {
  for (const std::vector<ScoredClass>& ranking : outcome.rankings) {
    std::vector<Row> rows = {{">CLASS", ">SCORE", outcome.labels.empty() ? "" : "LABEL"}};
    for (const auto& [index, score] : ranking) {
      rows.push_back({absl::StrCat(index), absl::StrFormat("%.4f", score),
                      outcome.labels.empty() ? "" : outcome.labels[index]});
    }
    PrintTable(std::move(rows));
  }
  for (size_t i = outcome.rankings.empty() ? 0 : 1; i < outcome.outputs.size(); ++i) {
    PrintLine(Summarize(outcome.outputs[i]));
  }
  PrintLine(
      absl::StrCat("Latency ", FormatSeconds(outcome.seconds),
                   requests > 1 ? absl::StrCat(", the median of ", requests, " requests") : ""));
}

absl::StatusOr<Outcome> TimeRequests(const client::Client& client, const InferArguments& arguments,
                                     const std::vector<Tensor>& inputs, const TensorList& outputs) {
  // Asked for by name, so that they come in the model's order.
  std::vector<std::string> names;
  for (const TensorMetadata& output : outputs) names.push_back(output.name());
  Outcome outcome;
  std::vector<std::chrono::duration<double>> times;
  for (int i = 0; i < arguments.repeat; ++i) {
    const client::SequenceStep step{arguments.step.id, arguments.step.starts && i == 0,
                                    arguments.step.ends && i + 1 == arguments.repeat};
    const auto start = std::chrono::steady_clock::now();
    ABSL_ASSIGN_OR_RETURN(outcome.outputs, client.Infer(arguments.model, inputs, names, step));
    times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  outcome.seconds = times[times.size() / 2].count();
  return outcome;
}

}  // namespace

absl::Status Infer(const Session& session, const InferArguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const inference::ModelMetadataResponse model,
                        session.client.Metadata(arguments.model));
  ABSL_ASSIGN_OR_RETURN(const auto output_files, MatchOutputs(arguments.outputs, model.outputs()));
  std::vector<std::string> labels;
  if (!arguments.labels_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::string content, ReadFile(arguments.labels_file));
    ABSL_ASSIGN_OR_RETURN(labels, ParseLabels(content),
                          _.SetPrepend() << arguments.labels_file << ": ");
  }
  ABSL_ASSIGN_OR_RETURN(const Inputs inputs,
                        ReadInputs(arguments.inputs, model.inputs(), arguments.picture));
  const bool classify =
      arguments.top > 0 || arguments.softmax || !labels.empty() ||
      (inputs.has_picture && !model.outputs().empty() && model.outputs(0).shape_size() == 2 &&
       model.outputs(0).datatype() != "BYTES");

  ABSL_ASSIGN_OR_RETURN(Outcome outcome,
                        TimeRequests(session.client, arguments, inputs.tensors, model.outputs()));
  for (const auto& [tensor, path] : output_files) {
    const auto output = std::ranges::find(outcome.outputs, tensor->name(), &Tensor::name);
    if (output == outcome.outputs.end()) return Mistake("the reply lacks '", tensor->name(), "'");
    ABSL_ASSIGN_OR_RETURN(const std::string content, FormatNpy(*output));
    ABSL_RETURN_IF_ERROR(WriteFile(path, content));
  }
  if (classify && !outcome.outputs.empty()) {
    ABSL_ASSIGN_OR_RETURN(outcome.rankings,
                          RankClasses(outcome.outputs[0], labels.size(),
                                      arguments.top > 0 ? arguments.top : 5, arguments.softmax));
    outcome.labels = std::move(labels);
  }
  if (session.json) return PrintAsJson(outcome);
  PrintAsText(outcome, arguments.repeat);
  return absl::OkStatus();
}

}  // namespace quern::cli
