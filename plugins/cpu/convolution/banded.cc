// A depthwise convolution or a pooling, together with the cheap convolution that widens its input,
// the pointwise one that narrows its output, or both. Each thread goes down a band of the image a
// row at a time, so only a few rows of the wide tensors ever exist, and those stay in its cache.
#include <algorithm>
#include <atomic>
#include <bit>
#include <format>
#include <memory>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/depthwise.h"
#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

// Every row goes through all the weights, which must therefore stay cached beside the rows.
constexpr int64_t kMaxCachedBytes = 400 << 10;
// Neighbouring bands both compute the rows that their windows share.
constexpr int64_t kMinBandRows = 7, kMaxBandRows = 64;
// A row with fewer pixels fills too few register tiles. One between the two gains only at times.
constexpr int64_t kMinWidth = 12, kGoodWidth = 24;
// A smaller image passes between separate layers in the cache anyway.
constexpr int64_t kMinSavedImageBytes = 128 << 10;

// Exactly one of `depthwise` and `pooling` is set, and at least one of the others.
struct Stages {
  sdk::Image& window_input() { return depthwise ? depthwise->input : pooling->input; }
  sdk::Image& window_output() { return depthwise ? depthwise->output : pooling->output; }

  std::optional<Layer> widen, depthwise;
  std::optional<sdk::Pooling> pooling;
  std::optional<Layer> narrow;
};

// Where each convolution or pooling is, if each reads what came just before it, and then the end.
std::vector<size_t> FindLayers(const Problem& problem) {
  std::vector<size_t> starts;
  for (size_t i = 0; i < problem.operations.size(); ++i) {
    const sdk::Operation& operation = problem.operations[i];
    if (operation.name != "Convolution" && operation.name != "Pooling") continue;
    if (i > 0 && (starts.empty() || operation.inputs[0] != problem.operations[i - 1].outputs[0]))
      return {};
    starts.push_back(i);
  }
  starts.push_back(problem.operations.size());
  return starts;
}

std::optional<Stages> ParseStages(const Problem& problem) {
  if (problem.operations.size() < 2 || !problem.IsAll(QUERN_FLOAT32)) return {};
  const std::vector<size_t> starts = FindLayers(problem);
  if (starts.size() < 3) return {};
  Stages stages;
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const bool past_window = stages.depthwise || stages.pooling;
    std::optional<Layer> layer = ParseLayerAt(problem, starts[i], starts[i + 1]);
    if (!layer) {
      if (past_window || starts[i + 1] != starts[i] + 1) return {};
      stages.pooling = sdk::Pooling::ParseAt(problem, starts[i]);
      if (!stages.pooling) return {};
      // NOLINTNEXTLINE(bugprone-branch-clone): this refusal has to come before the matches.
    } else if (!problem.tensors[layer->filter_index].constant || stages.narrow) {
      return {};
    } else if (past_window && layer->IsPointwise()) {
      stages.narrow = std::move(layer);
    } else if (!past_window && Depthwise::Takes(*layer)) {
      stages.depthwise = std::move(layer);
    } else if (i == 0 && layer->groups == 1 &&
               (layer->IsPointwise() || layer->input.channels <= 4)) {
      stages.widen = std::move(layer);
    } else {
      return {};
    }
  }
  return stages;
}

// The stages' images as they lie in a worker's scratch, and the layout of that and of the weights.
struct Design : Stages {
  Design(Stages stages, const Tile& widen_tile, const Tile& narrow_tile, int64_t workers,
         int64_t bands_per_worker)
      : Stages(std::move(stages)),
        window(depthwise ? depthwise->window.y : pooling->window.y),
        workers(workers) {
    if (widen) {
      widen->output = window_input() = InScratch(widen->output);
      // It writes one row at a time.
      widen->output.row_stride = 0;
      widen->workers = 1;
      ring_rows = static_cast<int64_t>(
          std::bit_ceil(static_cast<uint64_t>((window.taps - 1) * window.dilation + 1)));
      const GemmVariant variant{widen_tile, GemmVariant::Split::kRows};
      widening = widen->IsPointwise() ? ImplicitGemm(*widen, variant) : StagedRows(*widen, variant);
      widen_weights = weights.Add<std::byte>(widening->gemm.packed_bytes());
      widen_scratch = per_worker.Add<std::byte>(widening->gemm.workspace_bytes());
      ring = per_worker.Add<float>(ring_rows * window_input().row_stride);
    }
    if (narrow) {
      narrow->input = InScratch(narrow->input);
      line = per_worker.Add<float>(std::exchange(narrow->input.row_stride, 0));
      window_output() = narrow->input;
      narrow->workers = 1;
      narrowing = ImplicitGemm(*narrow, {narrow_tile, GemmVariant::Split::kRows});
      narrow_weights = weights.Add<std::byte>(narrowing->gemm.packed_bytes());
      narrow_scratch = per_worker.Add<std::byte>(narrowing->gemm.workspace_bytes());
    }
    if (depthwise) depthwise_weights = weights.Add<std::byte>(Depthwise::PackedBytes(*depthwise));
    input = window_input();
    output = window_output();
    ends = workers > 1 && output.batch < 4 * workers ? 2 : 1;
    bands = std::max(CeilDiv(output.height, ends * kMaxBandRows),
                     std::min(CeilDiv(bands_per_worker * workers, ends * output.batch),
                              output.height / (ends * kMinBandRows)));
  }

  sdk::WindowAxis window;
  int64_t workers;
  // Of the window.
  sdk::Image input, output;
  int64_t ring_rows = 0, bands;
  // With 2, one thread starts at each end of a band, and they stop wherever they meet.
  int64_t ends;
  std::optional<GemmConvolution::Method> widening, narrowing;
  ScratchLayout weights, per_worker;
  Region<std::byte> widen_weights, depthwise_weights, narrow_weights, widen_scratch, narrow_scratch;
  // The last few rows of the window's input, and one row of its output.
  Region<float> ring, line;
};

struct alignas(QUERN_ALIGNMENT) Progress {
  std::atomic<int64_t> rows_taken = 0;
};

class BandedKernel : public sdk::Kernel {
 public:
  explicit BandedKernel(Design design) : design_(std::move(design)) {
    if (design_.widen) widen_ = design_.widening->create();
    if (design_.depthwise) depthwise_.emplace(*design_.depthwise);
    if (design_.narrow) narrow_ = design_.narrowing->create();
  }

  void Pack(const Call& call) const override {
    auto* weights = static_cast<std::byte*>(call.packed());
    if (widen_) widen_->PackInto(call, design_.widen_weights.In(weights));
    if (depthwise_) depthwise_->PackInto(call, design_.depthwise_weights.In(weights));
    if (narrow_) narrow_->PackInto(call, design_.narrow_weights.In(weights));
  }

  void Run(const Call& call) const override {
    const int64_t bands = design_.output.batch * design_.bands;
    auto* progress = reinterpret_cast<Progress*>(call.workspace() +
                                                 design_.workers * design_.per_worker.bytes());
    std::uninitialized_value_construct_n(progress, bands);
    call.ParallelFor(bands * design_.ends, [&](int64_t task, int64_t worker) {
      const int64_t band = task / design_.ends;
      RunBand(call, band / design_.bands,
              Share(design_.output.height, design_.bands, band % design_.bands),
              task % design_.ends == 1, progress[band],
              call.workspace() + worker * design_.per_worker.bytes());
    });
  }

 private:
  static sdk::Range PixelsOfRow(const sdk::Image& image, int64_t n, int64_t y) {
    const int64_t first = (n * image.height + y) * image.width;
    return {first, first + image.width};
  }

  void RunBand(const Call& call, int64_t n, Share rows, bool upwards, Progress& progress,
               std::byte* scratch) const {
    auto* weights = static_cast<std::byte*>(call.packed());
    // The first layer's image is the problem's first input.
    const float* first_input = call.tensor(0);
    float* last_output =
        call.tensor(design_.widen ? design_.widen->output_index : design_.narrow->output_index);
    const WindowInput source = widen_ ? WindowInput{design_.ring.In(scratch), design_.ring_rows - 1}
                                      : WindowInput{first_input + n * design_.input.batch_stride};
    sdk::Range held{0, 0};
    for (int64_t y = upwards ? rows.end() - 1 : rows.begin;
         progress.rows_taken++ < rows.count && !call.IsAbandoned(); y += upwards ? -1 : 1) {
      const sdk::Range needed{
          std::max<int64_t>(design_.window.Position(y, 0), 0),
          std::min(design_.window.Position(y, design_.window.taps - 1) + 1, design_.input.height)};
      for (int64_t widened = needed.begin; widen_ && widened < needed.end; ++widened) {
        if (widened >= held.begin && widened < held.end) continue;
        widen_->RunAlone(
            call, design_.widen_weights.In(weights), design_.widen_scratch.In(scratch), first_input,
            design_.ring.In(scratch) + (widened & source.row_mask) * design_.input.row_stride,
            PixelsOfRow(design_.input, n, widened));
      }
      held = needed;
      float* row =
          narrow_ ? design_.line.In(scratch) : last_output + design_.output.Offset(n, y, 0);
      const sdk::Range columns{0, design_.output.width};
      if (depthwise_) {
        depthwise_->RunRow(call, design_.depthwise_weights.In(weights), source, row, n, y, columns);
      } else {
        SweepPooling(*design_.pooling, source, row, y, columns);
      }
      if (narrow_) {
        narrow_->RunAlone(call, design_.narrow_weights.In(weights),
                          design_.narrow_scratch.In(scratch), row, last_output,
                          PixelsOfRow(design_.output, n, y));
      }
    }
  }

  const Design design_;
  std::unique_ptr<GemmConvolution> widen_, narrow_;
  std::optional<Depthwise> depthwise_;
};

std::string Objection(const Design& d) {
  if (d.output.width < kMinWidth) return "needs a wider image";
  if (d.weights.bytes() + d.per_worker.bytes() > kMaxCachedBytes)
    return "needs its weights and a few rows to fit in the cache";
  if (!d.input.IsChannelsLast() || !d.output.IsChannelsLast()) return "needs channels-last images";
  std::string objection;
  if (d.widen)
    objection = d.widen->IsPointwise() ? StrideObjection(*d.widen) : StagedRowsObjection(*d.widen);
  if (d.depthwise && objection.empty()) objection = StrideObjection(*d.depthwise);
  if (d.narrow && objection.empty()) objection = StrideObjection(*d.narrow);
  return objection;
}

// Whether sizes can be worked out without overflow.
bool IsModest(Stages& stages) {
  const sdk::Window& window = stages.depthwise ? stages.depthwise->window : stages.pooling->window;
  const sdk::Image& image = stages.window_input();
  return image.pixels() > 0 &&
         Product(window.y.taps, window.y.dilation, image.width, image.channels) < 1e9 &&
         (!stages.widen || stages.widen->window.x.stride <= stages.widen->window.x.taps);
}

bool SavesEnough(Stages& stages) {
  const auto is_large = [](const sdk::Image& image) {
    return Product(image.height, image.width, image.channels, sizeof(float)) >= kMinSavedImageBytes;
  };
  return stages.window_output().width >= kGoodWidth &&
         (!stages.widen || is_large(stages.window_input())) &&
         (!stages.narrow || is_large(stages.window_output()));
}

Candidate Describe(const Design& design, std::string name, bool saves_enough) {
  const int64_t workers = design.workers;
  double seconds = Seconds(design.depthwise ? Depthwise::Cycles(*design.depthwise) : 0, 1, 1);
  for (const auto& method : {&design.widening, &design.narrowing})
    seconds += *method ? (*method)->estimated_seconds : 0;
  Candidate candidate{
      .name = std::move(name),
      .unusable_reason = Objection(design),
      .estimated_seconds = seconds / static_cast<double>(workers),
      .workspace_bytes = workers * design.per_worker.bytes() +
                         design.output.batch * design.bands * int64_t{sizeof(Progress)},
      .packed_bytes = design.weights.bytes(),
      .create = sdk::Factory<BandedKernel>(design)};
  candidate.packing = candidate.name;
  if (!saves_enough) candidate.flags |= QUERN_CANDIDATE_PREFERS_PARTS;
  for (const std::optional<Layer>* layer : {&design.widen, &design.depthwise, &design.narrow}) {
    candidate.packing += *layer ? std::format(" flipped={}", (*layer)->flipped) : " none";
    if (*layer) candidate.packed_inputs |= uint64_t{1} << (*layer)->filter_index;
  }
  return candidate;
}

}  // namespace

void BandedLayers(const Problem& problem, Candidates& candidates) {
  std::optional<Stages> stages = ParseStages(problem);
  if (!stages || problem.operations[0].inputs[0] != 0 || !IsModest(*stages)) return;
  const auto tiles_for = [](const std::optional<Layer>& layer) {
    return layer ? TilesFor(layer->output.channels) : std::vector<Tile>(1);
  };
  bool is_first = true;
  for (const Tile& widen : tiles_for(stages->widen)) {
    for (const Tile& narrow : tiles_for(stages->narrow)) {
      std::string name = "banded";
      if (stages->widen) name += std::format("_widen_{}x{}", widen.rows, widen.columns);
      if (stages->narrow) name += std::format("_narrow_{}x{}", narrow.rows, narrow.columns);
      const Design tall(*stages, widen, narrow, problem.workers, 1);
      candidates.push_back(Describe(tall, name, SavesEnough(*stages)));
      if (!std::exchange(is_first, false) || problem.workers == 1) continue;
      // Shorter bands repeat more rows, but let a fast core take over from a slow one.
      const Design shorter(*stages, widen, narrow, problem.workers, 3);
      if (shorter.bands == tall.bands) continue;
      candidates.push_back(Describe(shorter, name, SavesEnough(*stages)));
      candidates.back().name += "_short";
    }
  }
}

}  // namespace quern::cpu
