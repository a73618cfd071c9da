// Multiplies every input pixel by every tap, then sums the products that land on each output pixel.
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/cpu/common/sum_rows.h"
#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

struct Col2imWorkspace {
  Col2imWorkspace(const sdk::Convolution& c, const Gemm& gemm)
      : product(layout.Add<std::byte>(gemm.workspace_bytes())),
        columns(layout.Add<float>(c.input.height * c.input.width * c.window.taps() *
                                  c.output.channels)),
        terms(layout.Add<const float*>(c.workers * c.window.taps())) {}

  ScratchLayout layout;
  Region<std::byte> product;
  // For one image: [input pixel][tap][output channel].
  Region<float> columns;
  Region<const float*> terms;
};

class Col2im : public PackedKernel {
 public:
  // Each tap of each group is a group of the product.
  Col2im(const sdk::Convolution& c, const Gemm& gemm)
      : convolution_(c),
        gemm_(gemm),
        workspace_(c, gemm),
        filter_{.tap_offsets = {0},
                .depth = c.group_inputs(),
                .depth_stride = c.filter.batch_stride,
                .column_stride = c.filter.channel_stride} {
    for (int64_t tap = 0; tap < c.window.taps(); ++tap) {
      for (int64_t group = 0; group < c.groups; ++group) {
        filter_.group_offsets.push_back(c.TapOffset(tap / c.window.x.taps, tap % c.window.x.taps) +
                                        group * c.group_inputs() * c.filter.batch_stride);
      }
    }
  }

 private:
  void PackInto(const Call& call, std::byte* packed) const override {
    gemm_.Pack(call, call.tensor(convolution_.filter_index), filter_, packed);
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    const sdk::Convolution& c = convolution_;
    float* columns = workspace_.columns.In(workspace);
    for (int64_t n = 0; n < c.output.batch; ++n) {
      gemm_.Run(call, {packed, workspace_.product.In(workspace)}, [&](const RowBlock& block) {
        const int64_t channel = block.group % c.groups * c.group_inputs();
        PixelCursor pixel(c.input, block.begin);
        for (int64_t row = 0; row < block.count; ++row, pixel.Advance()) {
          block.inputs[row] =
              call.tensor(c.input_index) + c.input.Offset(n, pixel.y, pixel.x, channel);
          block.outputs[row] = columns + (block.begin + row) * c.window.taps() * c.output.channels +
                               block.group * c.group_outputs();
        }
      });
      constexpr int64_t kTaskPixels = 64;
      const int64_t pixels = c.output.height * c.output.width;
      call.ParallelFor(CeilDiv(pixels, kTaskPixels), [&](int64_t task, int64_t worker) {
        const float** terms = workspace_.terms.In(workspace) + worker * c.window.taps();
        PixelCursor pixel(c.output, task * kTaskPixels);
        for (int64_t i = 0; i < kTaskPixels && pixel.n == 0; ++i, pixel.Advance()) {
          SumPixel(call, columns, terms, n, pixel.y, pixel.x);
        }
      });
    }
  }

  void SumPixel(const Call& call, const float* columns, const float** terms, int64_t n, int64_t y,
                int64_t x) const {
    const sdk::Convolution& c = convolution_;
    size_t count = 0;
    for (int64_t ky = 0; ky < c.window.y.taps; ++ky) {
      const int64_t input_y = c.window.y.StepReading(y, ky, c.input.height);
      for (int64_t kx = 0; kx < c.window.x.taps && input_y >= 0; ++kx) {
        const int64_t input_x = c.window.x.StepReading(x, kx, c.input.width);
        if (input_x < 0) continue;
        const int64_t pixel = input_y * c.input.width + input_x, tap = ky * c.window.x.taps + kx;
        terms[count++] = columns + (pixel * c.window.taps() + tap) * c.output.channels;
      }
    }
    const float* addend = call.tensor(c.epilogue.addend);
    SumRows({{terms, count},
             nullptr,
             c.output.channels,
             call.tensor(c.epilogue.bias),
             addend ? addend + c.addend.Offset(n, y, x) : nullptr,
             c.epilogue.clamp,
             call.tensor(c.output_index) + c.output.Offset(n, y, x)});
  }

  const sdk::Convolution convolution_;
  const Gemm gemm_;
  const Col2imWorkspace workspace_;
  WeightLayout filter_;
};

}  // namespace

void Col2imDeconvolution(const Problem& problem, Candidates& candidates) {
  const auto convolution = sdk::Convolution::ParseBackwardData(problem);
  if (!convolution || !problem.IsAll(QUERN_FLOAT32)) return;
  const sdk::Convolution& c = *convolution;
  const int64_t pixels = c.input.height * c.input.width;
  const double products = Product(pixels, c.window.taps(), c.output.channels);
  const GemmShape shape{c.window.taps() * c.groups, pixels, 1, c.group_inputs(), c.group_outputs()};
  for (const GemmVariant& variant : GemmVariant::For(c.group_outputs())) {
    if (variant.split != GemmVariant::Split::kRows) continue;
    Candidate& candidate = candidates.emplace_back(
        Candidate{.name = variant.Name("col2im"),
                  .category = QUERN_CATEGORY_MATMUL,
                  .unusable_reason = pixels == 0       ? "needs an input with pixels"
                                     : products > 1e12 ? "needs too large a workspace"
                                                       : StrideObjection(c)});
    if (!candidate.unusable_reason.empty()) continue;
    const Gemm gemm(shape, variant, problem.workers);
    const double summing = Product(products, 4) / static_cast<double>(VectorLanes()) +
                           Product(c.output.height, c.output.width, c.window.taps(), 20);
    candidate.estimated_seconds =
        Product(c.output.batch, gemm.EstimateSeconds(6) + Seconds(summing, c.workers, c.workers));
    candidate.workspace_bytes = Col2imWorkspace(c, gemm).layout.bytes();
    candidate.create = sdk::Factory<Col2im>(c, gemm);
    PackedKernel::Declare(candidate, problem, c.filter_index, gemm.packed_bytes(),
                          std::format("col2im panels={} groups={} flipped={}", variant.tile.columns,
                                      c.groups, c.flipped));
  }
}

}  // namespace quern::cpu
