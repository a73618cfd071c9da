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

// It then runs only once a trial has shown that it does not.
void MarkAsMayLoseNan(Candidate& candidate);

// How a problem is turned into an inner one that a library takes. The inner one packs nothing.
struct Detour {
  // Runs the inner kernel on these tensors.
  using Inner = std::function<void(std::span<void* const>)>;

  // Offers each of the inner problem's candidates for the outer one.
  void Offer(Candidates inner, Candidates& candidates) const;

  // At the start of the workspace. A multiple of its alignment.
  int64_t workspace_bytes = 0;
  std::function<void(const Call&, const Inner&)> run;
  Launches pack;
  // Adds what `pack` needs.
  std::function<void(Candidate&)> declare;
};

// A Convolution with no padding or groups, of the same tensors as `like`.
sdk::Operation PlainConvolution(Dims strides, Dims dilations, sdk::Operation like);

// Whether all the tensors are float32, or all float16.
bool IsAllFloat(const Problem& problem);

// Rough rates of a large GPU, in operations a second. They only rank candidates.
inline constexpr double kPlainRate = 4e13, kTensorCoreRate = 2e14;
// Of writing this much and reading it again.
double RoundTripSeconds(int64_t bytes);
// The time that a launch, the arithmetic and the memory allow at best.
double LeastSeconds(const Problem& problem, double operations, double rate);
double Operations(const sdk::Convolution& convolution);

// Libraries want more alignment of a workspace than the host gives.
inline constexpr int64_t kLibraryAlignment = 256;
std::byte* AlignedForLibrary(std::byte* workspace);

}  // namespace quern::cuda
