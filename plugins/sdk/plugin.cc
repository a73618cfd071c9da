#include "plugins/sdk/plugin.h"

#include <algorithm>
#include <cstdio>
#include <new>

struct QuernPlugin {
  std::string description;
};

struct QuernKernel {
  std::unique_ptr<quern::sdk::Kernel> kernel;
};

namespace quern::sdk {
namespace {

CpuPlugin exported;

template <typename Body>
QuernStatus Guarded(QuernError* error, Body body) noexcept {
  const auto fail = [&](QuernStatus status, const std::exception& exception) {
    std::snprintf(error->message, sizeof(error->message), "%s", exception.what());
    return status;
  };
  try {
    body();
    return QUERN_OK;
  } catch (const Error& exception) {
    return fail(exception.status(), exception);
  } catch (const std::bad_alloc& exception) {
    return fail(QUERN_RESOURCE_EXHAUSTED, exception);
  } catch (const std::exception& exception) {
    return fail(QUERN_INTERNAL, exception);
  }
}

Candidates Enumerate(const Problem& problem) {
  Candidates candidates;
  for (Algorithm algorithm : exported.algorithms) algorithm(problem, candidates);
  return candidates;
}

QuernStatus Open(QuernPlugin** plugin, QuernError* error) {
  return Guarded(error, [&] { *plugin = new QuernPlugin{exported.open()}; });
}

QuernStatus ListDevices(QuernPlugin* plugin, QuernDeviceSink sink, void* sink_data, QuernError*) {
  const QuernDeviceInfo cpu{.struct_size = sizeof(cpu),
                            .kind = QUERN_DEVICE_KIND_CPU,
                            .uuid = "",
                            .description = plugin->description.c_str()};
  sink(sink_data, &cpu);
  return QUERN_OK;
}

QuernCandidate ToAbi(const Candidate& candidate) {
  const std::string& reason = candidate.unusable_reason;
  return {.struct_size = sizeof(QuernCandidate),
          .name = candidate.name.c_str(),
          .category = candidate.category,
          .attributes = candidate.attributes,
          .unusable_reason = reason.empty() ? nullptr : reason.c_str(),
          .estimated_seconds = candidate.estimated_seconds,
          .workspace_bytes = static_cast<uint64_t>(candidate.workspace_bytes),
          .packed_bytes = static_cast<uint64_t>(candidate.packed_bytes),
          .packed_inputs = candidate.packed_inputs,
          .packing = candidate.packing.c_str(),
          .overwritable_inputs = candidate.overwritable_inputs};
}

QuernStatus ListCandidates(QuernPlugin*, QuernDevice*, const QuernProblem* problem,
                           QuernCandidateSink sink, void* sink_data, QuernError* error) {
  return Guarded(error, [&] {
    for (const Candidate& candidate : Enumerate(Problem(*problem))) {
      const QuernCandidate listed = ToAbi(candidate);
      sink(sink_data, &listed);
    }
  });
}

QuernStatus CreateKernel(QuernPlugin*, QuernDevice*, const QuernProblem* problem, const char* name,
                         QuernKernel** kernel, QuernError* error) {
  return Guarded(error, [&] {
    const Candidates candidates = Enumerate(Problem(*problem));
    const auto found = std::ranges::find(candidates, name, &Candidate::name);
    if (found == candidates.end() || !found->unusable_reason.empty()) {
      throw Error(QUERN_NOT_FOUND, std::string("no usable candidate is named ") + name);
    }
    *kernel = new QuernKernel{found->create()};
  });
}

QuernStatus PackWeights(const QuernKernel* kernel, const QuernCall* call, QuernError* error) {
  return Guarded(error, [&] { kernel->kernel->Pack(Call(*call)); });
}

QuernStatus Run(const QuernKernel* kernel, const QuernCall* call, QuernError* error) {
  return Guarded(error, [&] { kernel->kernel->Run(Call(*call)); });
}

}  // namespace

const QuernPluginApi* Export(const CpuPlugin& plugin) {
  exported = plugin;
  static const QuernPluginApi api{.struct_size = sizeof(api),
                                  .abi_major = QUERN_ABI_MAJOR,
                                  .abi_minor = QUERN_ABI_MINOR,
                                  .name = plugin.name,
                                  .open = Open,
                                  .close = [](QuernPlugin* opened) { delete opened; },
                                  .list_devices = ListDevices,
                                  .list_candidates = ListCandidates,
                                  .create_kernel = CreateKernel,
                                  .destroy_kernel = [](QuernKernel* kernel) { delete kernel; },
                                  .pack_weights = PackWeights,
                                  .run = Run};
  return &api;
}

}  // namespace quern::sdk
