// The plugin with the real cuDNN, which plans for the GPU that the file QUERN_DESCRIBED_GPU
// describes. h100.json was written from the names of cuDNN's keys, and not read from a GPU.
//
// The trace gets a line of tab-separated fields for each problem that cuDNN is asked about:
// "planned", its operator, its first type, and then what has become of each of cuDNN's candidates.
#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "plugins/cuda/device/gpu.h"
#include "test/emulated_gpu/controls.h"

namespace quern::cuda {
namespace {

// With the toolkit's stub in place of a driver, cuDNN compiles its kernels and fails only to load
// them.
void LoadAnyDriver() {
  Dl_info cudnn{};
  if (dlopen("libcuda.so.1", RTLD_NOW) != nullptr ||
      dladdr(reinterpret_cast<void*>(cudnnGetVersion), &cudnn) == 0)
    return;
  dlopen((std::filesystem::path(cudnn.dli_fname).parent_path() / "stubs/libcuda.so").c_str(),
         RTLD_NOW);
}

std::string Outcome(const Problem& problem, const Candidate& candidate) {
  if (!candidate.unusable_reason.empty()) return "refused: " + candidate.unusable_reason;
  const bool is_reduced = (candidate.attributes & QUERN_ALGORITHM_REDUCED_PRECISION) != 0;
  // Convolutions have precompiled engines, and compiling their others would take minutes.
  if (candidate.estimated_seconds == 0 && problem.operations[0].name != "Attention")
    return "listed";
  try {
    candidate.create();
  } catch (const sdk::Error& error) {
    if (std::string_view(error.what()).find("cuLibraryLoadData") == std::string_view::npos)
      return std::string("failed: ") + error.what();
  }
  return is_reduced ? "tf32" : "exact";
}

void Report(QuernDevice& device, const Problem& problem) {
  Candidates candidates;
  device.AddCandidates(problem, candidates);
  std::string outcomes;
  for (const Candidate& candidate : candidates) {
    if (candidate.name.starts_with("cudnn")) outcomes += "\t" + Outcome(problem, candidate);
  }
  // An engine whose kernel could not be loaded does not compile a second time.
  static std::map<std::optional<AttentionGraph>, std::string> first_outcomes;
  if (const std::optional<sdk::Attention> attention = sdk::Attention::Parse(problem))
    outcomes = first_outcomes.try_emplace(AttentionGraph::Of(*attention), outcomes).first->second;
  if (!outcomes.empty())
    emulation::Trace("planned\t" + problem.operations[0].name + "\t" +
                     std::to_string(problem.tensors[0].data_type) + outcomes);
}

}  // namespace

std::optional<Descriptor> Target::Described() {
  static const Descriptor described = [] {
    LoadAnyDriver();
    const char* path = std::getenv("QUERN_DESCRIBED_GPU");
    std::ifstream file(path != nullptr ? path : "test/emulated_gpu/h100.json");
    const std::string text(std::istreambuf_iterator<char>(file), {});
    return Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
        .SetAll<char>(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, text)
        .Finalize();
  }();
  return described;
}

}  // namespace quern::cuda

extern "C" const QuernPluginApi* quern_plugin_query(const QuernHostApi* /*host*/) {
  static const QuernPluginApi& plain = *quern::sdk::Export("cuda", quern::cuda::Gpu::OpenAll);
  static QuernPluginApi reporting = plain;
  reporting.list_candidates = [](QuernPlugin* plugin, QuernDevice* device,
                                 const QuernProblem* problem, QuernCandidateSink sink, void* data,
                                 QuernError* error) {
    const QuernStatus status = plain.list_candidates(plugin, device, problem, sink, data, error);
    if (std::getenv("QUERN_EMULATED_FOLDER") != nullptr)
      quern::cuda::Report(*device, quern::sdk::Problem(*problem));
    return status;
  };
  return &reporting;
}
