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

bool Suits(const Layer& layer, const sdk::Image& image, const sdk::Tensor& tensor) {
  return tensor.alignment >= 16 && StridesOf(image) == StridesOf(layer.Dense(image));
}

// Gets the operands to an engine and the result from it. The workspace holds the filter, the input,
// the sums and a bias of zeros, where those need room.
class Staging {
 public:
  Staging(const Problem& problem, const sdk::Convolution& c, const Layer& layer)
      : filter_(problem, c,
                layer.channels_last ? ArrangedFilter::Order::kChannelsLast
                                    : ArrangedFilter::Order::kChannelsFirst),
        ending_(problem, c),
        sums_layout_(layer.Dense(c.output)),
        input_index_(c.input_index),
        is_fused_(layer.has_bias),
        stages_output_(!Suits(layer, c.output, problem.output())) {
    const sdk::Tensor& input = problem.tensors[c.input_index];
    const int64_t element_bytes = sdk::ElementBytes(input.data_type);
    const auto room = [&](int64_t elements) {
      return RoundUp(elements * element_bytes, QUERN_ALIGNMENT);
    };
    if (!Suits(layer, c.input, input)) {
      input_copy_.emplace(Dims{c.input.batch, c.input.channels, c.input.height, c.input.width},
                          StridesOf(c.input), StridesOf(layer.Dense(c.input)), element_bytes,
                          input.alignment);
    }
    sums_offset_ = filter_.workspace_bytes() + (input_copy_ ? room(input.elements()) : 0);
    zeros_offset_ = sums_offset_ + (stages_output_ ? room(problem.output().elements()) : 0);
    zero_bytes_ = is_fused_ && c.epilogue.bias < 0 ? room(c.output.channels) : 0;
  }

  const ArrangedFilter& filter() const { return filter_; }
  int64_t workspace_bytes() const { return zeros_offset_ + zero_bytes_; }

  void operator()(const Call& call, const Cudnn::Offer::Execute& execute) const {
    void* input = call.tensor(input_index_);
    if (input_copy_) {
      void* staged = call.workspace() + filter_.workspace_bytes();
      (*input_copy_)(call, std::exchange(input, staged), staged);
    }
    void* bias = call.tensor(ending_.epilogue.bias);
    if (zero_bytes_ > 0) {
      bias = call.workspace() + zeros_offset_;
      Check(cudaMemsetAsync(bias, 0, zero_bytes_, StreamOf(call)), "clear a bias");
    }
    void* sums =
        stages_output_ ? call.workspace() + sums_offset_ : call.tensor<void>(ending_.output_index);
    const int64_t ids[] = {Layer::kInput, Layer::kFilter, Layer::kOutput, Layer::kBias,
                           Layer::kAddend};
    void* const tensors[] = {input, const_cast<void*>(filter_.Get(call)), sums, bias,
                             call.tensor(ending_.epilogue.addend)};
    const size_t count = !is_fused_ ? 3 : ending_.epilogue.addend < 0 ? 4 : 5;
    execute({ids, count}, {tensors, count});
    if (stages_output_ || (!is_fused_ && ending_.ChangesSums()))
      ending_.Apply(call, sums, sums_layout_);
  }

 private:
  ArrangedFilter filter_;
  Ending ending_;
  sdk::Image sums_layout_;
  int64_t input_index_;
  std::optional<StridedCopy> input_copy_;
  bool is_fused_, stages_output_;
  int64_t sums_offset_, zeros_offset_, zero_bytes_;
};

bool CanFuse(const Problem& problem, const sdk::Convolution& c, const Layer& layer) {
  const sdk::Epilogue& epilogue = c.epilogue;
  return Suits(layer, c.output, problem.output()) &&
         (epilogue.bias < 0 || problem.tensors[epilogue.bias].alignment >= 16) &&
         (epilogue.addend < 0 || Suits(layer, c.addend, problem.tensors[epilogue.addend]));
}

}  // namespace

void CudnnConvolution(Cudnn& cudnn, std::string_view wanted, const Problem& problem,
                      Candidates& candidates) {
  const std::optional<sdk::Convolution> c = sdk::Convolution::ParseAny(problem);
  if (!c || c->per_sample) return;
  const QuernDataType type = problem.tensors[c->input_index].data_type;
  const std::optional<Layer> plain = Layer::Plain(*c, type);
  if (!plain) return AddUnusable(candidates, "cudnn", "cannot express this padding");
  const auto offer = [&](const Layer& layer) {
    const bool is_fused = layer.has_bias || layer.copies_sums;
    const Staging staging(problem, *c, layer);
    const auto estimate = [&](const Engine::Traits& traits) {
      const double rate = traits.uses_tensor_cores ? kTensorCoreRate : kPlainRate;
      return LeastSeconds(problem, Operations(*c), rate) * (is_fused ? 1 : 1.2) +
             RoundTripSeconds(staging.workspace_bytes());
    };
    const size_t first = candidates.size();
    cudnn.AddCandidates(
        {.task = layer,
         .prefix = is_fused ? "cudnn:fused_" : "cudnn:",
         // What compiling buys is fusion.
         .include_compiled_late = is_fused && Operations(*c) >= kLeastOperationsToCompile,
         .estimate = estimate,
         .workspace_bytes = staging.workspace_bytes(),
         .run = staging,
         .pack = staging.filter().Packer()},
        wanted, candidates);
    for (Candidate& candidate : std::span(candidates).subspan(first))
      staging.filter().DeclarePacking(candidate);
  };
  if (const std::optional<Layer> fused = plain->With(c->epilogue);
      fused && CanFuse(problem, *c, *fused))
    offer(*fused);
  if (Layer copying = *plain; type == QUERN_INT8) {
    copying.copies_sums = true;
    offer(copying);
  }
  offer(*plain);
}

}  // namespace quern::cuda
