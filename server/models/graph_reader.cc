#include "server/models/graph_reader.h"

#include "graph/serialization/weight_sieve.h"
#include "server/engine/weights/weight_file.h"

namespace quern {
namespace {

// Its ending gives the format. Triton reads whatever default_model_filename names as ONNX.
std::string FormatName(const std::filesystem::path& path, const inference::ModelConfig& config) {
  const std::string name = path.filename();
  return FormatOf(name).ok() || config.default_model_filename().empty() ? name : name + ".onnx";
}

// Reads a range from its start to its end, a chunk at a time.
NextBytes StreamOf(const ModelSource& source, ExternalRange rest) {
  return [&source, rest = std::move(rest), chunk = std::string(),
          used = size_t{0}](int64_t most) mutable -> absl::StatusOr<std::string_view> {
    constexpr int64_t kChunkBytes = 1 << 20;
    if (used == chunk.size()) {
      ABSL_ASSIGN_OR_RETURN(
          chunk, source.read({rest.location, rest.offset, std::min(rest.length, kChunkBytes)}));
      rest.offset += std::ssize(chunk);
      rest.length -= std::ssize(chunk);
      used = 0;
    }
    const std::string_view part = std::string_view(chunk).substr(used, most);
    used += part.size();
    return part;
  };
}

}  // namespace

absl::StatusOr<Graph> ReadGraph(Engine& engine, const GraphLimits& limits,
                                const ModelSource& source, const inference::ModelConfig& config,
                                const std::filesystem::path& path) {
  MemoryBudget& memory = engine.cpu().memory();
  const int64_t file_bytes = source.file_bytes.at(path);
  if (file_bytes > INT32_MAX)
    return InvalidArgument("expected a file below 2 GiB, got ", file_bytes, " bytes");
  const std::string name = FormatName(path, config);
  ABSL_ASSIGN_OR_RETURN(const GraphFormat format, FormatOf(name));

  // What stays in memory is counted here while it arrives, and for good once the graph is
  // optimized.
  WeightFile weights(engine.data_folder(), memory);
  std::vector<Reservation> reservations;
  int64_t allowance_bytes = 0;
  const auto count = [&](int64_t bytes) -> absl::Status {
    // The parsed graph is about as large as its part of the file.
    allowance_bytes -= 2 * bytes;
    if (allowance_bytes >= 0) return absl::OkStatus();
    const int64_t more =
        std::max(-allowance_bytes, std::min(2 * file_bytes, WeightFile::kMinBytes));
    ABSL_ASSIGN_OR_RETURN(reservations.emplace_back(),
                          memory.Reserve(more, "the file and its graph"));
    allowance_bytes += more;
    return absl::OkStatus();
  };
  WeightSieve sieve({.weights = std::bind_front(&WeightFile::Take, &weights), .rest = count});
  ABSL_ASSIGN_OR_RETURN(const std::string rest,
                        sieve.Sift(format, file_bytes, StreamOf(source, {path, 0, file_bytes})));

  GraphSource surroundings{
      .external_data =
          [&](const ExternalRange& range) {
            return weights.Take(range.length, StreamOf(source, {path.parent_path() / range.location,
                                                                range.offset, range.length}));
          },
      .inline_data = std::bind_front(&WeightSieve::Restore, &sieve),
      .limits = limits};
  for (const inference::ModelInput& input : config.input()) {
    if (input.optional()) surroundings.optional_inputs.insert(input.name());
  }
  return ParseGraphFile(name, rest, engine.operators(), surroundings);
}

}  // namespace quern
