// Winograd for BatchConvBias. A thread takes a whole sample, and transforms its filter as it comes
// to need it. It transposes images whose channels are planes on the way in and out, in its cache.
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/winograd_stages.h"
#include "plugins/cpu/copy/transpose.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu {
namespace {

bool NeedsTransposing(const sdk::Image& image) {
  return !image.IsChannelsLast() && HasWholePlanes(image);
}

// The layer as the stages see it.
Layer WithImagesInScratch(Layer layer) {
  for (sdk::Image* image : {&layer.input, &layer.output}) {
    if (NeedsTransposing(*image)) *image = InScratch(*image);
  }
  return layer;
}

struct PerSampleBlocking : WinogradBlocking {
  PerSampleBlocking(const Layer& layer, int64_t tile_outputs)
      : WinogradBlocking(layer, tile_outputs, 1) {
    // With one block each panel is used once, and need not be kept.
    if (blocks == 1) {
      chunks = panels;
      chunk_columns = tile.columns;
    }
    transformed = scratch.Add<float>(points * InputPointStride());
    direct = scratch.Add<bool>(kMaxBlockTiles);
    products = scratch.Add<float>(points * ProductPointStride());
    filter = scratch.Add<float>((blocks == 1 ? 1 : panels) * PanelFloats());
    const auto floats = [](const sdk::Image& image) {
      return NeedsTransposing(image) ? image.height * image.width * image.channels : 0;
    };
    input = scratch.Add<float>(floats(layer.input));
    output = scratch.Add<float>(floats(layer.output));
  }

  ScratchLayout scratch;
  Region<float> transformed, products, filter, input, output;
  Region<bool> direct;
};

class WinogradPerSampleKernel : public sdk::Kernel {
 public:
  WinogradPerSampleKernel(const Layer& layer, const PerSampleBlocking& blocking)
      : layer_(layer), stages_(WithImagesInScratch(layer), blocking), blocking_(blocking) {}

  void Run(const Call& call) const override {
    ParallelForProducts(call, layer_.output.batch, [&](int64_t sample, int64_t worker) {
      std::byte* scratch = call.workspace() + worker * blocking_.scratch.bytes();
      const sdk::Image &in = layer_.input, &out = layer_.output;
      float *input = call.tensor(layer_.input_index), *output = call.tensor(layer_.output_index);
      if (NeedsTransposing(in)) {
        Transpose(input + sample * in.batch_stride, in.channel_stride, in.channels,
                  in.height * in.width, blocking_.input.In(scratch), in.channels);
        input = blocking_.input.In(scratch);
      }
      if (!NeedsTransposing(out)) return RunSample(call, sample, input, output, scratch);
      RunSample(call, sample, input, blocking_.output.In(scratch), scratch);
      Transpose(blocking_.output.In(scratch), out.channels, out.height * out.width, out.channels,
                output + sample * out.batch_stride, out.channel_stride);
    });
  }

 private:
  void RunSample(const Call& call, int64_t sample, const float* input, float* output,
                 std::byte* scratch) const {
    for (int64_t index = 0; index < blocking_.blocks && !call.IsAbandoned(); ++index) {
      const WinogradStages::Block block{0,
                                        sample,
                                        Share(blocking_.tiles, blocking_.blocks, index),
                                        input,
                                        output,
                                        blocking_.transformed.In(scratch),
                                        blocking_.direct.In(scratch)};
      for (int64_t i = 0; i < block.tiles.count; ++i) stages_.TransformInput(block, i);
      for (int64_t chunk = 0; chunk < blocking_.chunks; ++chunk) {
        const Share panels(blocking_.panels, blocking_.chunks, chunk);
        float* filter = blocking_.filter.In(scratch) +
                        (blocking_.blocks == 1 ? 0 : panels.begin) * blocking_.PanelFloats();
        for (int64_t i = 0; i < panels.count && index == 0; ++i)
          stages_.TransformFilter(call, sample, 0, panels.begin + i,
                                  filter + i * blocking_.PanelFloats());
        stages_.FinishChunk(call, filter, block, panels, blocking_.products.In(scratch));
      }
    }
  }

  const Layer layer_;
  const WinogradStages stages_;
  const PerSampleBlocking blocking_;
};

}  // namespace

void WinogradPerSample(const Problem& problem, Candidates& candidates) {
  if (problem.operations[0].name != "BatchConvBias") return;
  const std::optional<Layer> layer = ParseFloatLayer(problem);
  if (!layer) return;
  std::string objection = WinogradObjection(layer->window);
  if (objection.empty()) objection = StrideObjection(WithImagesInScratch(*layer));
  for (int64_t m : {2, 4, 6}) {
    Candidate& candidate =
        candidates.emplace_back(Candidate{.name = std::format("winograd_f{}_by_samples", m),
                                          .category = QUERN_CATEGORY_WINOGRAD,
                                          .unusable_reason = objection});
    if (!objection.empty()) continue;
    const PerSampleBlocking b(*layer, m);
    const int64_t samples = layer->output.batch;
    const double cycles =
        b.ProductCycles() + b.TransformCycles() + Product(b.panels, b.PanelFloats(), 0.8);
    candidate.estimated_seconds = Seconds(Product(samples, cycles), samples, problem.workers);
    candidate.workspace_bytes = problem.workers * b.scratch.bytes();
    candidate.overwritable_inputs = layer->OverwritableInputs();
    candidate.create = sdk::Factory<WinogradPerSampleKernel>(*layer, b);
  }
}

}  // namespace quern::cpu
