#include "plugins/cuda/common/candidate.h"

namespace quern::cuda {
namespace {

constexpr double kLaunchSeconds = 3e-6, kBytesPerSecond = 2.5e12;

class Kernel : public sdk::Kernel {
 public:
  Kernel(Launches run, Launches pack) : run_(std::move(run)), pack_(std::move(pack)) {}

  void Pack(const Call& call) const override { pack_(call); }
  void Run(const Call& call) const override { run_(call); }

 private:
  const Launches run_, pack_;
};

}  // namespace

std::unique_ptr<sdk::Kernel> MakeKernel(Launches run, Launches pack) {
  return std::make_unique<Kernel>(std::move(run), std::move(pack));
}

Candidate& AddCandidate(Candidates& candidates, std::string name, Launches run, Launches pack) {
  return candidates.emplace_back(Candidate{
      .name = std::move(name),
      .attributes = QUERN_ALGORITHM_REPRODUCIBLE | QUERN_ALGORITHM_CAPTURABLE,
      .create = [run = std::move(run), pack = std::move(pack)] { return MakeKernel(run, pack); }});
}

void AddReference(Candidates& candidates, Launches run) {
  Candidate& candidate = AddCandidate(candidates, "direct", std::move(run));
  candidate.category = QUERN_CATEGORY_NAIVE;
  candidate.attributes |= QUERN_ALGORITHM_NAIVE;
}

void AddUnusable(Candidates& candidates, std::string name, std::string reason) {
  candidates.push_back({.name = std::move(name), .unusable_reason = std::move(reason)});
}

void MarkAsMayLoseNan(Candidate& candidate) {
  candidate.flags |= QUERN_CANDIDATE_MAY_LOSE_NAN;
  candidate.estimated_seconds = 0;
}

void Detour::Offer(Candidates inner, Candidates& candidates) const {
  for (Candidate& candidate : inner) {
    if (candidate.estimated_seconds > 0)
      candidate.estimated_seconds += kLaunchSeconds + RoundTripSeconds(workspace_bytes);
    candidate.workspace_bytes += workspace_bytes;
    if (declare) declare(candidate);
    candidate.create = [detour = Detour{workspace_bytes, run, pack},
                        create = std::move(candidate.create)] {
      const auto around = [detour, kernel = std::shared_ptr(create())](const Call& call) {
        detour.run(call, [&](std::span<void* const> tensors) {
          const QuernCall own =
              call.With(tensors.data(), call.workspace() + detour.workspace_bytes);
          kernel->Run(Call(own));
        });
      };
      return MakeKernel(around, detour.pack);
    };
    candidates.push_back(std::move(candidate));
  }
}

double RoundTripSeconds(int64_t bytes) { return 2 * static_cast<double>(bytes) / kBytesPerSecond; }

sdk::Operation PlainConvolution(Dims strides, Dims dilations, sdk::Operation like) {
  like.name = "Convolution";
  like.attributes = {{"compute_mode", "DEFAULT"},
                     {"dilations", std::move(dilations)},
                     {"groups", Dims{1}},
                     {"mode", "CROSS_CORRELATION"},
                     {"padding", "EXPLICIT"},
                     {"pads", Dims(4)},
                     {"strides", std::move(strides)}};
  return like;
}

bool IsAllFloat(const Problem& problem) {
  return problem.IsAll(QUERN_FLOAT32) || problem.IsAll(QUERN_FLOAT16);
}

double LeastSeconds(const Problem& problem, double operations, double rate) {
  int64_t bytes = 0;
  for (const sdk::Tensor& tensor : std::span(problem.tensors).first(problem.input_count + 1))
    bytes += tensor.elements() * sdk::ElementBytes(tensor.data_type);
  return kLaunchSeconds + std::max(operations / rate, static_cast<double>(bytes) / kBytesPerSecond);
}

double Operations(const sdk::Convolution& c) {
  const int64_t pixels = c.transposed ? c.input.pixels() : c.output.pixels();
  return 2.0 * static_cast<double>(pixels * c.window.taps()) *
         static_cast<double>(c.output.channels * c.group_inputs());
}

std::byte* AlignedForLibrary(std::byte* workspace) {
  return workspace + (-reinterpret_cast<uintptr_t>(workspace) & (kLibraryAlignment - 1));
}

}  // namespace quern::cuda
