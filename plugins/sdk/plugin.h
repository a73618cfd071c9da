#pragma once

#include <cstdio>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "plugins/sdk/algorithm.h"

// A device as one plugin serves it. See QuernDeviceInfo.
struct QuernDevice {
  virtual ~QuernDevice() = default;

  // Comes before each call into an algorithm or a kernel, on that call's thread.
  virtual void Select() {}
  virtual void AddCandidates(const quern::sdk::Problem& problem,
                             quern::sdk::Candidates& candidates) = 0;
  // It may leave out any but the one of this name.
  virtual void AddCandidatesUpTo(std::string_view /*name*/, const quern::sdk::Problem& problem,
                                 quern::sdk::Candidates& candidates) {
    AddCandidates(problem, candidates);
  }

  std::string kind, uuid, description;
  const QuernDeviceApi* api = nullptr;
  uint64_t memory_bytes = 0;
};

namespace quern::sdk {

using Devices = std::vector<std::unique_ptr<QuernDevice>>;

// What quern_plugin_query returns. Each shared object has its own copy of this glue. `open` may
// throw Error.
const QuernPluginApi* Export(const char* name, std::function<Devices()> open);

// A plugin that serves only the CPU.
struct CpuPlugin {
  const char* name;
  // Prepares the plugin and returns QuernDeviceInfo::description.
  std::string (*open)();
  std::span<const Algorithm> algorithms;
};
const QuernPluginApi* Export(const CpuPlugin& plugin);

// Turns what `body` throws into a status.
template <typename Body>
QuernStatus Guarded(QuernError* error, Body body) noexcept {
  const auto fail = [&](QuernStatus status, const std::exception& exception) {
    std::snprintf(error->message, sizeof(error->message), "%s", exception.what());
    return status;
  };
  try {
    body();
    return QUERN_OK;
  } catch (const DeviceLost& exception) {
    error->device_lost = 1;
    return fail(exception.status(), exception);
  } catch (const Error& exception) {
    return fail(exception.status(), exception);
  } catch (const std::bad_alloc& exception) {
    return fail(QUERN_RESOURCE_EXHAUSTED, exception);
  } catch (const std::exception& exception) {
    return fail(QUERN_INTERNAL, exception);
  }
}

}  // namespace quern::sdk
