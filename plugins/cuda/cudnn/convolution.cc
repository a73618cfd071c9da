// Convolutions through cuDNN, fused where it has an engine for that, and otherwise followed by a
// pass of our own. An image that is not as cuDNN wants it goes by way of the workspace.
#include <utility>

#include "plugins/cuda/common/status.h"
#include "plugins/cuda/convolution/arranged_filter.h"
#include "plugins/cuda/convolution/ending.h"
#include "plugins/cuda/cudnn/cudnn.h"

namespace quern::cuda {
namespace {

// Below this a layer takes as long as its launch, and no kernel is worth compiling.
constexpr double kLeastOperationsToCompile = 1e7;

Dims StridesOf(const sdk::Image& image) {
  return {image.batch_stride, image.channel_stride, image.row_stride, image.pixel_stride};
}

bool SuitsCudnn(const sdk::Image& image, const sdk::Tensor& tensor) {
  return tensor.alignment >= 16 && StridesOf(image) == StridesOf(DenseChannelsLast(image));
}

// Gets the operands to an engine and the result from it. The workspace holds the filter, the input
// and the sums where those need room, and then the engine's own.
class Staging {
 public:
  Staging(const Problem& problem, const sdk::Convolution& c)
      : filter_(problem, c, ArrangedFilter::Order::kChannelsLast),
        ending_(problem, c),
        input_index_(c.input_index),
        stages_output_(!SuitsCudnn(c.output, problem.output())) {
    const sdk::Tensor& input = problem.tensors[c.input_index];
    const int64_t element_bytes = sdk::ElementBytes(input.data_type);
    const auto room = [&](const sdk::Tensor& tensor) {
      return RoundUp(tensor.elements() * element_bytes, QUERN_ALIGNMENT);
    };
    if (!SuitsCudnn(c.input, input)) {
      input_copy_.emplace(Dims{c.input.batch, c.input.channels, c.input.height, c.input.width},
                          StridesOf(c.input), StridesOf(DenseChannelsLast(c.input)), element_bytes,
                          input.alignment);
    }
    sums_offset_ = filter_.workspace_bytes() + (input_copy_ ? room(input) : 0);
    engine_offset_ = sums_offset_ + (stages_output_ ? room(problem.output()) : 0);
  }

  const ArrangedFilter& filter() const { return filter_; }
  bool stages_output() const { return stages_output_; }

  void Declare(const Engine& engine, Candidate& candidate) const {
    filter_.Declare(candidate);
    candidate.workspace_bytes =
        engine_offset_ + kLibraryAlignment + engine.traits().workspace_bytes;
  }

  void Run(const Call& call, cudnnHandle_t handle, Engine& engine, bool fused) const {
    void* input = call.tensor(input_index_);
    if (input_copy_) {
      void* staged = call.workspace() + filter_.workspace_bytes();
      (*input_copy_)(call, std::exchange(input, staged), staged);
    }
    void* sums =
        stages_output_ ? call.workspace() + sums_offset_ : call.tensor<void>(ending_.output_index);
    int64_t ids[5] = {Layer::kInput, Layer::kFilter, Layer::kOutput};
    void* tensors[5] = {input, const_cast<void*>(filter_.Get(call)), sums};
    size_t count = 3;
    for (const auto& [id, index] : {std::pair(Layer::kAddend, ending_.epilogue.addend),
                                    {Layer::kBias, ending_.epilogue.bias}}) {
      if (!fused || index < 0) continue;
      ids[count] = id;
      tensors[count++] = call.tensor(index);
    }
    engine.Run(handle, {ids, count}, {tensors, count},
               AlignedForLibrary(call.workspace() + engine_offset_));
    if (stages_output_ || (!fused && ending_.ChangesSums()))
      ending_.Apply(call, sums, DenseChannelsLast(ending_.output));
  }

 private:
  ArrangedFilter filter_;
  Ending ending_;
  int64_t input_index_;
  std::optional<StridedCopy> input_copy_;
  bool stages_output_;
  int64_t sums_offset_, engine_offset_;
};

bool CanFuse(const Problem& problem, const sdk::Convolution& c, const Staging& staging) {
  const sdk::Epilogue& epilogue = c.epilogue;
  return !staging.stages_output() &&
         (epilogue.bias < 0 || problem.tensors[epilogue.bias].alignment >= 16) &&
         (epilogue.addend < 0 || SuitsCudnn(c.addend, problem.tensors[epilogue.addend]));
}

uint32_t AttributesOf(const Engine::Traits& traits) {
  uint32_t attributes = QUERN_ALGORITHM_CAPTURABLE | QUERN_ALGORITHM_USABLE_DEPENDS_ON_SHAPE |
                        QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH;
  if (traits.deterministic) attributes |= QUERN_ALGORITHM_REPRODUCIBLE;
  if (traits.reduced_precision) attributes |= QUERN_ALGORITHM_REDUCED_PRECISION;
  return attributes;
}

void AddEngines(Cudnn& cudnn, const Problem& problem, const Layer& layer, double operations,
                const Staging& staging, Candidates& candidates) {
  const bool fused = layer.is_fused();
  double handicap = fused ? 1 : 1.2;
  // What compiling buys is fusion.
  const auto [engines, refusal] =
      cudnn.EnginesFor(layer, fused && operations >= kLeastOperationsToCompile);
  if (engines.empty()) {
    AddUnusable(candidates, fused ? "cudnn:fused" : "cudnn",
                "has no engine for it" + (refusal.empty() ? "" : ": " + refusal));
  }
  for (const std::shared_ptr<Engine>& engine : engines) {
    const Engine::Traits& traits = engine->traits();
    const double rate = traits.reduced_precision || layer.is_float16 ? kTensorCoreRate : kPlainRate;
    // That keeps the heuristic's order.
    handicap += 0.001;
    const double estimate =
        LeastSeconds(problem, operations, rate) * handicap * (traits.last_resort ? 3 : 1);
    const auto run = [&cudnn, engine, staging, fused](const Call& call) {
      staging.Run(call, cudnn.HandleFor(StreamOf(call)), *engine, fused);
    };
    candidates.push_back({.name = (fused ? "cudnn:fused_" : "cudnn:") + traits.name,
                          .attributes = AttributesOf(traits),
                          .estimated_seconds = traits.compiled_late ? 0 : estimate,
                          .create = [&cudnn, engine, run, pack = staging.filter().Packer()] {
                            cudnn.MakeReady(*engine);
                            return MakeKernel(run, pack);
                          }});
    staging.Declare(*engine, candidates.back());
  }
}

}  // namespace

void CudnnConvolution(Cudnn& cudnn, const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> c = sdk::Convolution::ParseAny(problem);
  if (!c || c->per_sample || !IsAllFloat(problem)) return;
  const std::optional<Layer> plain = Layer::Plain(*c, problem.output().data_type);
  if (!plain) return AddUnusable(candidates, "cudnn", "cannot express this padding");
  const Staging staging(problem, *c);
  if (const std::optional<Layer> fused = plain->With(c->epilogue);
      fused && CanFuse(problem, *c, staging))
    AddEngines(cudnn, problem, *fused, Operations(*c), staging, candidates);
  AddEngines(cudnn, problem, *plain, Operations(*c), staging, candidates);
}

}  // namespace quern::cuda
