#include <unistd.h>

#include <fstream>

#include "client/cli/classes.h"
#include "client/cli/npy.h"
#include "client/cli/npz.h"
#include "client/cli/picture_input.h"
#include "client/cli/tensor_text.h"
#include "graph/serialization/graph_file.h"
#include "proto/algorithm_cache.pb.h"
#include "proto/state.pb.h"
#include "server/engine/system/text.h"
#include "server/models/state_log.h"
#include "test/fuzz/fixture.h"
#include "test/fuzz/targets.h"

namespace quern::fuzz {
namespace {

using Parser = void (*)(std::string_view);

void RunOneOf(std::initializer_list<Parser> parsers, std::string_view bytes) {
  if (!bytes.empty())
    parsers.begin()[static_cast<uint8_t>(bytes[0]) % parsers.size()](bytes.substr(1));
}

// Loads a small graph with this configuration, whose label file it also is.
void Configure(std::string_view text, bool as_json) {
  constexpr std::string_view kGraph = R"(format_version: 1 outputs: "y"
      inputs { name: "x" data_type: FLOAT32 shape: [-1, 4] }
      nodes { op: "Softmax" inputs: "x" outputs: "y" })";
  std::map<std::string, std::string_view> files = {
      {"1/model.txtpb", kGraph}, {"3/model.txtpb", kGraph}, {"labels.txt", text}};
  if (!as_json) files["config.pbtxt"] = text;
  ModelSource source = ModelSource::FromMemory(std::move(files));
  if (as_json) source.config_json = text;
  Daemon().models.Upload("configured", std::move(source), {}).IgnoreError();
}

void ParseOption(std::string_view text) {
  const size_t equals = std::min(text.find('='), text.size());
  Policy::Parse({{std::string(text.substr(0, equals)),
                  std::string(text.substr(std::min(equals + 1, text.size())))}})
      .IgnoreError();
}

void CheckHeaders(std::string_view text) {
  Daemon().access.CheckHost(text).IgnoreError();
  Daemon().access.Check(api::Role::kAdministrator, text, {.authority = text}).IgnoreError();
  JsonString(text);
}

// Returns the data folder that it put the file in.
std::filesystem::path Store(const std::filesystem::path& file, std::string_view content) {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / absl::StrCat("data", getpid());
  std::filesystem::create_directories((folder / file).parent_path());
  std::ofstream(folder / file, std::ios::binary) << content;
  return folder;
}

void ReadCache(std::string_view file) {
  AlgorithmCache cache("", "environment");
  if (cache.Import(file).ok()) cache.Export();
}

void ReadState(std::string_view file) {
  JobQueue syncer;
  StateLog::Open(Store("state", file) / "state", syncer).IgnoreError();
}

void ReadStoredModel(std::string_view file) {
  const absl::StatusOr<ModelSource> source = ModelStore::Open(Store("models/m", file))->Read("m");
  if (source.ok()) Daemon().models.Upload("stored", *source, {}).IgnoreError();
}

// The next three give the bytes a right checksum, which mutation would never find.

void ReadCacheRecords(std::string_view records) {
  v1::AlgorithmCacheFile file;
  file.set_format_version(AlgorithmCache::kFormatVersion);
  file.set_checksum(Checksum(records));
  file.set_records(records);
  ReadCache(file.SerializeAsString());
}

void ReadVariables(std::string_view variables) {
  v1::StateFile file;
  file.set_format_version(1);
  file.set_checksum(Checksum(variables));
  file.set_variables(variables);
  ReadState(file.SerializeAsString());
}

void ReadResignedModel(std::string_view bytes) {
  uint64_t trailer[2];
  if (bytes.size() < sizeof(trailer)) return;
  std::string file(bytes.substr(0, bytes.size() - sizeof(trailer)));
  bytes.copy(reinterpret_cast<char*>(trailer), sizeof(trailer), file.size());
  if (trailer[0] > file.size()) return;
  trailer[1] = Checksum(file.substr(file.size() - trailer[0]));
  ReadStoredModel(file.append(reinterpret_cast<const char*>(trailer), sizeof(trailer)));
}

void ReadNpy(std::string_view file) {
  const absl::StatusOr<client::Tensor> tensor = cli::ParseNpy(file);
  if (!tensor.ok()) return;
  cli::Summarize(*tensor);
  cli::FormatNpy(*tensor).IgnoreError();
}

void ReadPicture(std::string_view file) {
  if (!cli::LooksLikePicture(file)) return;
  const absl::StatusOr<cli::Picture> picture = cli::DecodePicture(file);
  if (picture.ok()) cli::PictureToTensor(*picture, Dims{1, 3, 5, 7}, {}).IgnoreError();
}

}  // namespace

void DaemonText(std::string_view bytes) {
  RunOneOf({[](std::string_view text) { Configure(text, /*as_json=*/false); },
            [](std::string_view text) { Configure(text, /*as_json=*/true); },
            [](std::string_view text) {
              ParseGraphFile("graph.txtpb", text, Daemon().models.engine().operators(), {})
                  .IgnoreError();
            },
            [](std::string_view text) {
              (*GraphModel::From(Daemon().models.Models()[0]))
                  ->program()
                  .ChooseSignature(text)
                  .IgnoreError();
            },
            ParseOption, CheckHeaders},
           bytes);
}

void StoredFile(std::string_view bytes) {
  RunOneOf(
      {ReadCache, ReadCacheRecords, ReadState, ReadVariables, ReadStoredModel, ReadResignedModel},
      bytes);
}

void ClientFile(std::string_view bytes) {
  RunOneOf(
      {ReadNpy, ReadPicture, [](std::string_view text) { cli::ParseLabels(text).IgnoreError(); },
       [](std::string_view file) { cli::ParseNpz(file).IgnoreError(); }},
      bytes);
}

}  // namespace quern::fuzz
