#include "plugins/sdk/plugin.h"

#include <algorithm>

struct QuernPlugin {
  quern::sdk::Devices devices;
};

struct QuernKernel {
  QuernDevice& device;
  std::unique_ptr<quern::sdk::Kernel> kernel;
};

namespace quern::sdk {
namespace {

std::function<Devices()> open_devices;

class Cpu : public QuernDevice {
 public:
  explicit Cpu(const CpuPlugin& plugin) : algorithms_(plugin.algorithms) {
    kind = QUERN_DEVICE_KIND_CPU;
    description = plugin.open();
  }

  void AddCandidates(const Problem& problem, Candidates& candidates) override {
    for (Algorithm algorithm : algorithms_) algorithm(problem, candidates);
  }

  void AddCandidatesUpTo(std::string_view name, const Problem& problem,
                         Candidates& candidates) override {
    for (Algorithm algorithm : algorithms_) {
      algorithm(problem, candidates);
      if (std::ranges::count(candidates, name, &Candidate::name) != 0) return;
      candidates.clear();
    }
  }

 private:
  const std::span<const Algorithm> algorithms_;
};

QuernStatus Open(QuernPlugin** plugin, QuernError* error) {
  return Guarded(error, [&] { *plugin = new QuernPlugin{open_devices()}; });
}

QuernStatus ListDevices(QuernPlugin* plugin, QuernDeviceSink sink, void* sink_data, QuernError*) {
  for (const std::unique_ptr<QuernDevice>& device : plugin->devices) {
    const QuernDeviceInfo info{.struct_size = sizeof(info),
                               .kind = device->kind.c_str(),
                               .uuid = device->uuid.c_str(),
                               .description = device->description.c_str(),
                               .device = device.get(),
                               .api = device->api,
                               .memory_bytes = device->memory_bytes};
    sink(sink_data, &info);
  }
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
          .overwritable_inputs = candidate.overwritable_inputs,
          .flags = candidate.flags};
}

QuernStatus ListCandidates(QuernPlugin*, QuernDevice* device, const QuernProblem* problem,
                           QuernCandidateSink sink, void* sink_data, QuernError* error) {
  return Guarded(error, [&] {
    Candidates candidates;
    device->Select();
    device->AddCandidates(Problem(*problem), candidates);
    for (const Candidate& candidate : candidates) {
      const QuernCandidate listed = ToAbi(candidate);
      sink(sink_data, &listed);
    }
  });
}

QuernStatus DescribeAndCreateKernel(QuernPlugin*, QuernDevice* device, const QuernProblem* problem,
                                    const char* name, QuernCandidateSink sink, void* sink_data,
                                    QuernKernel** kernel, QuernError* error) {
  return Guarded(error, [&] {
    Candidates candidates;
    device->Select();
    device->AddCandidatesUpTo(name, Problem(*problem), candidates);
    const auto found = std::ranges::find(candidates, name, &Candidate::name);
    if (found == candidates.end() || !found->unusable_reason.empty()) {
      throw Error(QUERN_NOT_FOUND, std::string("no usable candidate is named ") + name);
    }
    const QuernCandidate listed = ToAbi(*found);
    sink(sink_data, &listed);
    *kernel = new QuernKernel{*device, found->create()};
  });
}

QuernStatus CreateKernel(QuernPlugin* plugin, QuernDevice* device, const QuernProblem* problem,
                         const char* name, QuernKernel** kernel, QuernError* error) {
  const QuernCandidateSink ignore = [](void*, const QuernCandidate*) {};
  return DescribeAndCreateKernel(plugin, device, problem, name, ignore, nullptr, kernel, error);
}

template <void (Kernel::*kMethod)(const Call&) const>
QuernStatus CallKernel(const QuernKernel* kernel, const QuernCall* call, QuernError* error) {
  return Guarded(error, [&] {
    kernel->device.Select();
    (*kernel->kernel.*kMethod)(Call(*call));
  });
}

void DestroyKernel(QuernKernel* kernel) {
  // A device that cannot be selected has nothing left to free.
  QuernError ignored{sizeof(ignored)};
  Guarded(&ignored, [&] { kernel->device.Select(); });
  delete kernel;
}

}  // namespace

const QuernPluginApi* Export(const char* name, std::function<Devices()> open) {
  open_devices = std::move(open);
  static const QuernPluginApi api{.struct_size = sizeof(api),
                                  .abi_major = QUERN_ABI_MAJOR,
                                  .abi_minor = QUERN_ABI_MINOR,
                                  .name = name,
                                  .open = Open,
                                  .close = [](QuernPlugin* opened) { delete opened; },
                                  .list_devices = ListDevices,
                                  .list_candidates = ListCandidates,
                                  .create_kernel = CreateKernel,
                                  .destroy_kernel = DestroyKernel,
                                  .pack_weights = CallKernel<&Kernel::Pack>,
                                  .run = CallKernel<&Kernel::Run>,
                                  .describe_and_create_kernel = DescribeAndCreateKernel};
  return &api;
}

const QuernPluginApi* Export(const CpuPlugin& plugin) {
  return Export(plugin.name, [plugin] {
    Devices devices;
    devices.push_back(std::make_unique<Cpu>(plugin));
    return devices;
  });
}

}  // namespace quern::sdk
