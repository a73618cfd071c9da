// The commands, after their arguments have been parsed.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "client/cli/console.h"
#include "client/cli/picture_input.h"
#include "client/cli/request_choice.h"
#include "client/client.h"

namespace quern::cli {

struct Session {
  client::Client client;
  bool json;
};

inline client::ProgressCallback ShowOn(ProgressLine& line) {
  return [&line](const v1::Progress& progress) {
    line.Show(progress.activity(), progress.done(), progress.total());
    return true;
  };
}

// Ends a command whose result is a file.
inline absl::Status Deliver(const Session& session, const std::string& file,
                            std::string_view content) {
  ABSL_RETURN_IF_ERROR(WriteFile(file, content));
  PrintLine(session.json ? "{}" : absl::StrCat("Wrote ", file));
  return absl::OkStatus();
}

// An empty name stands for the file's stem.
absl::Status Load(const Session& session, const std::string& file, std::string name,
                  const client::Options& options);
absl::Status Unload(const Session& session, const std::string& name);
absl::Status List(const Session& session);
absl::Status Devices(const Session& session);
// Fails unless the daemon is ready.
absl::Status Ready(const Session& session);
// To a .quern or a .txtpb file.
absl::Status Export(const Session& session, const std::string& name, const std::string& file);

struct PlanArguments {
  std::string model_or_file;
  RequestChoice request;
  client::Options options;
  // Passes' names with commas between them, or "all".
  std::string dump_passes;
};
absl::Status Plan(const Session& session, const PlanArguments& arguments);

struct StateArguments {
  std::string model, version;
  // Variables' names, or for SetState NAME=FILE.npy and NAME=NUMBERS.
  std::vector<std::string> items;
  // NAME=FILE.npy.
  std::vector<std::string> outputs;
};
absl::Status GetState(const Session& session, const StateArguments& arguments);
absl::Status SetState(const Session& session, const StateArguments& arguments);
absl::Status ResetState(const Session& session, const StateArguments& arguments);

struct InferArguments {
  std::string model;
  // As ReadInputs takes them.
  std::vector<std::string> inputs;
  // Each is FILE or NAME=FILE.
  std::vector<std::string> outputs;
  PictureOptions picture;
  client::SequenceStep step;
  std::string labels_file;
  // 0 prints classes only for a picture or with labels.
  int64_t top = 0;
  bool softmax = false;
  int repeat = 1;
};
absl::Status Infer(const Session& session, const InferArguments& arguments);

struct ProfileArguments {
  // One of these two is set.
  std::string model, op;
  RequestChoice request;
  // Such as "1,3,8,8", "int8:4,4" or "const:64,3,3,3".
  std::vector<std::string> operands;
  // Such as "strides=2,2".
  std::vector<std::string> attributes;
  client::Options options;
  bool brief = false;
  std::string trace_file;
};
absl::Status Profile(const Session& session, const ProfileArguments& arguments);
absl::Status Report(const Session& session, const std::string& model, const RequestChoice& request,
                    const std::string& file);

absl::Status ListCache(const Session& session);
absl::Status ExportCache(const Session& session, const std::string& file);
absl::Status ImportCache(const Session& session, const std::string& file);
absl::Status ClearCache(const Session& session);

}  // namespace quern::cli
