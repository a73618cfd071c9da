// What every candidate of this plugin has in common.
#pragma once

#include "plugins/cuda/algorithms.h"
#include "plugins/sdk/convolution.h"

namespace quern::cuda {

using Launches = std::function<void(const Call&)>;

std::unique_ptr<sdk::Kernel> MakeKernel(Launches run, Launches pack = nullptr);

// One of our own kernels, which are all reproducible and capturable.
Candidate& AddCandidate(Candidates& candidates, std::string name, Launches run,
                        Launches pack = nullptr);
// The one that takes any strides, and that the others are checked against.
void AddReference(Candidates& candidates, Launches run);
void AddUnusable(Candidates& candidates, std::string name, std::string reason);

// Whether all the tensors are float32, or all float16.
bool IsAllFloat(const Problem& problem);

// Rough rates of a large GPU, in operations a second. They only rank candidates.
inline constexpr double kPlainRate = 4e13, kTensorCoreRate = 2e14;
// The time that a launch, the arithmetic and the memory allow at best.
double LeastSeconds(const Problem& problem, double operations, double rate);
double Operations(const sdk::Convolution& convolution);

// Libraries want more alignment of a workspace than the host gives.
inline constexpr int64_t kLibraryAlignment = 256;
std::byte* AlignedForLibrary(std::byte* workspace);

}  // namespace quern::cuda
