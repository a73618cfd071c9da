#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/engine/device/candidate.h"
#include "server/engine/device/health.h"
#include "server/engine/device/plugin.h"

namespace quern {

// Immutable. Must not outlive its device.
class Kernel {
 public:
  Kernel(const QuernPluginApi& api, Health& health, QuernKernel* kernel)
      : api_(&api), health_(&health), kernel_(kernel, api.destroy_kernel) {}

  absl::Status Pack(const QuernCall& call) const { return Invoke(api_->pack_weights, call); }
  absl::Status Run(const QuernCall& call) const { return Invoke(api_->run, call); }

 private:
  absl::Status Invoke(decltype(QuernPluginApi::run) function, const QuernCall& call) const {
    const absl::Status status = health_->Invoke(function, kernel_.get(), &call);
    // It may have stopped halfway, whatever it says.
    return call.is_abandoned(call.host) != 0 ? absl::CancelledError("cancelled") : status;
  }

  const QuernPluginApi* api_;
  Health* health_;
  std::shared_ptr<QuernKernel> kernel_;
};

// One plugin as it serves one device.
struct Backend {
  // Those that serve the device of this kind and UUID, in order.
  static std::vector<Backend> Serving(const Plugins& plugins, std::string_view kind,
                                      std::string_view uuid);

  // They point at this backend.
  absl::StatusOr<std::vector<Candidate>> ListCandidates(const QuernProblem& problem,
                                                        Health& health) const;
  absl::StatusOr<Kernel> CreateKernel(const QuernProblem& problem, const Candidate& candidate,
                                      Health& health) const;
  absl::StatusOr<std::pair<Candidate, Kernel>> DescribeAndCreateKernel(const QuernProblem& problem,
                                                                       const Candidate& like,
                                                                       Health& health) const;

  std::shared_ptr<const Plugin> plugin;
  const Plugin::DeviceInfo* device;
};

}  // namespace quern
