#include <filesystem>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "google/protobuf/text_format.h"

namespace quern::cli {
namespace {

template <typename Tensors>
std::string Describe(const Tensors& tensors) {
  return absl::StrJoin(tensors, ", ", [](std::string* out, const auto& tensor) {
    absl::StrAppend(out, tensor.name(), " ", tensor.datatype(), "[",
                    absl::StrJoin(tensor.shape(), ","), "]");
  });
}

}  // namespace

absl::Status Load(const Session& session, const std::string& file, std::string name,
                  const client::Options& options) {
  if (name.empty()) name = std::filesystem::path(file).stem();
  {
    ProgressLine line;
    ABSL_RETURN_IF_ERROR(session.client.Load(name, file, options, ShowOn(line)));
  }
  ABSL_ASSIGN_OR_RETURN(const inference::ModelMetadataResponse model,
                        session.client.Metadata(name));
  if (session.json) return PrintJson(model);
  PrintLine(absl::StrCat("Loaded ", name, ": ", Describe(model.inputs()), " -> ",
                         Describe(model.outputs())));
  return absl::OkStatus();
}

absl::Status Unload(const Session& session, const std::string& name) {
  ABSL_RETURN_IF_ERROR(session.client.Unload(name));
  PrintLine(session.json ? "{}" : absl::StrCat("Unloaded ", name));
  return absl::OkStatus();
}

absl::Status List(const Session& session) {
  ABSL_ASSIGN_OR_RETURN(const inference::RepositoryIndexResponse index, session.client.List());
  if (session.json) return PrintJson(index);
  std::vector<Row> rows = {{"MODEL", "VERSION", "STATE", "INPUTS", "OUTPUTS"}};
  for (const auto& entry : index.models()) {
    rows.push_back({entry.name(), entry.version(), entry.state()});
    if (!entry.reason().empty()) rows.back()[2] += ": " + entry.reason();
    // Only one that is ready has any.
    if (const auto model = session.client.Metadata(entry.name(), entry.version()); model.ok()) {
      rows.back().insert(rows.back().end(),
                         {Describe(model->inputs()), Describe(model->outputs())});
    }
  }
  PrintTable(std::move(rows));
  return absl::OkStatus();
}

absl::Status Export(const Session& session, const std::string& name, const std::string& file) {
  if (!file.ends_with(".quern") && !file.ends_with(".txtpb")) {
    return Mistake("expected a file name ending in .quern or .txtpb, got '", file, "'");
  }
  ABSL_ASSIGN_OR_RETURN(std::string content, session.client.Export(name));
  if (v1::Graph graph; file.ends_with(".txtpb")) {
    google::protobuf::TextFormat::Printer printer;
    printer.SetUseShortRepeatedPrimitives(true);
    printer.SetUseUtf8StringEscaping(true);
    if (!graph.ParseFromString(content) || !printer.PrintToString(graph, &content)) {
      return absl::InternalError("the server sent no graph");
    }
  }
  return Deliver(session, file, content);
}

absl::Status Ready(const Session& session) {
  ABSL_ASSIGN_OR_RETURN(const bool ready, session.client.Ready());
  if (!ready) {
    std::string message = "quernd is not ready";
    // The index may need a token that a health check lacks.
    const inference::RepositoryIndexResponse index =
        session.client.List().value_or(inference::RepositoryIndexResponse());
    for (const auto& model : index.models()) {
      if (model.state() == "READY" || model.reason() == "unloaded") continue;
      absl::StrAppend(&message, "; model '", model.name(),
                      "': ", model.reason().empty() ? model.state() : model.reason());
    }
    return absl::UnavailableError(message);
  }
  PrintLine(session.json ? R"({"ready": true})" : "ready");
  return absl::OkStatus();
}

absl::Status Devices(const Session& session) {
  ABSL_ASSIGN_OR_RETURN(const v1::ListDevicesResponse response, session.client.Devices());
  if (session.json) return PrintJson(response);
  for (const v1::Device& device : response.devices()) {
    const std::string threads =
        device.threads() > 0 ? absl::StrCat(device.threads(), " threads, ") : "";
    PrintLine(absl::StrCat(device.name(), ": ", device.description(), ", ", threads,
                           FormatBytes(device.memory_used_bytes()), " of ",
                           FormatBytes(device.memory_limit_bytes()), " in use"));
    if (!device.fault().empty()) PrintLine(absl::StrCat("  ", device.fault()));
    std::vector<Row> rows = {{"PLUGIN", "DESCRIPTION", "FILE"}};
    for (const v1::Plugin& plugin : device.plugins()) {
      rows.push_back({plugin.name(), plugin.description(), plugin.path()});
    }
    PrintTable(std::move(rows), "  ");
  }
  for (const v1::SkippedPlugin& skipped : response.skipped_plugins()) {
    PrintLine(absl::StrCat("Skipped ", skipped.path(), ": ", skipped.reason()));
  }
  return absl::OkStatus();
}

}  // namespace quern::cli
