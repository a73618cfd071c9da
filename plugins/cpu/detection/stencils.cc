#include "plugins/cpu/detection/stencils.h"

#include "plugins/cpu/copy/transpose.h"
#include "plugins/sdk/extremes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/detection/stencils.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// For channels that lie last, from this one on.
template <bool kLargest, int kVectors, typename Access>
void ApplyToVectors(const StencilBatch& batch, int64_t channel, Access access) {
  constexpr int64_t kWidth = kVectors * kLanes;
  HWY_ALIGN float pixels[kMostStencils * kWidth];
  float* pixel = pixels;
  const float* image = batch.image + channel;
  for (const Stencil& stencil : batch.stencils) {
    Vector results[kVectors];
    QUERN_UNROLL for (Vector& result : results) result = Splat(stencil.start);
    for (const StencilTap& row : stencil.rows) {
      for (const StencilTap& column : stencil.columns) {
        const float* source = image + row.offset + column.offset;
        const Vector weight = Splat(row.weight * column.weight);
        QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Vector value = access.Load(source + v * kLanes);
          results[v] = kLargest ? Maximum(results[v], hn::Mul(weight, value))
                                : hn::MulAdd(weight, value, results[v]);
        }
      }
    }
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) Whole().Store(results[v], pixel + v * kLanes);
    pixel += kWidth;
  }
  quern::cpu::Transpose(pixels, kWidth, std::ssize(batch.stencils),
                        std::min(kWidth, batch.channels - channel),
                        batch.output + channel * batch.plane_stride, batch.plane_stride);
}

// For channels that lie anywhere, from this one on.
template <bool kLargest, int kChannels>
void ApplyToPlanes(const StencilBatch& batch, int64_t channel) {
  const int64_t channel_stride = batch.channel_stride, plane_stride = batch.plane_stride;
  const float* image = batch.image + channel * channel_stride;
  float* output = batch.output + channel * plane_stride;
  for (const Stencil& stencil : batch.stencils) {
    float results[kChannels];
    QUERN_UNROLL for (float& result : results) result = stencil.start;
    for (const StencilTap& row : stencil.rows) {
      for (const StencilTap& column : stencil.columns) {
        const float* source = image + row.offset + column.offset;
        const float weight = row.weight * column.weight;
        QUERN_UNROLL for (int c = 0; c < kChannels; ++c) {
          const float term = weight * source[c * channel_stride];
          results[c] = kLargest ? sdk::Greater(results[c], term) : results[c] + term;
        }
      }
    }
    QUERN_UNROLL for (int c = 0; c < kChannels; ++c) output[c * plane_stride] = results[c];
    ++output;
  }
}

template <bool kLargest>
void ApplyToAll(const StencilBatch& batch) {
  const int64_t channels = batch.channels;
  int64_t c = 0;
  if (batch.channel_stride == 1 && channels > 4) {
    for (; c + 4 * kLanes <= channels; c += 4 * kLanes)
      ApplyToVectors<kLargest, 4>(batch, c, Whole());
    for (; c + kLanes <= channels; c += kLanes) ApplyToVectors<kLargest, 1>(batch, c, Whole());
    if (c < channels)
      ApplyToVectors<kLargest, 1>(batch, c, Partial{static_cast<size_t>(channels - c)});
    return;
  }
  for (; c + 4 <= channels; c += 4) ApplyToPlanes<kLargest, 4>(batch, c);
  if (channels - c == 3) ApplyToPlanes<kLargest, 3>(batch, c);
  if (channels - c == 2) ApplyToPlanes<kLargest, 2>(batch, c);
  if (channels - c == 1) ApplyToPlanes<kLargest, 1>(batch, c);
}

}  // namespace

void ApplyStencils(const StencilBatch& batch) {
  batch.takes_largest ? ApplyToAll<true>(batch) : ApplyToAll<false>(batch);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(ApplyStencils);
void ApplyStencils(const StencilBatch& batch) { HWY_DYNAMIC_DISPATCH(ApplyStencils)(batch); }

StencilInput::StencilInput(const sdk::Tensor& input, int64_t output_elements)
    : batch_(input.shape[0]),
      channels_(input.shape[1]),
      pixels_(input.elements() / std::max<int64_t>(1, batch_ * channels_)),
      is_transposed_(input.IsRowMajor() && channels_ >= 8 && pixels_ > 1 &&
                     output_elements >= input.elements() / 8),
      strides_(input.strides) {
  if (!is_transposed_) return;
  strides_[1] = 1;
  for (int64_t& stride : std::span(strides_).subspan(2)) stride *= channels_;
}

const float* StencilInput::Prepare(const Call& call, const float* input, float* workspace) const {
  if (!is_transposed_) return input;
  constexpr int64_t kPixels = 256;
  const int64_t pieces = CeilDiv(pixels_, kPixels);
  call.ParallelFor(batch_ * pieces, [&](int64_t task, int64_t) {
    const int64_t image = task / pieces * channels_ * pixels_, first = task % pieces * kPixels;
    Transpose(input + image + first, pixels_, channels_, std::min(kPixels, pixels_ - first),
              workspace + image + first * channels_, channels_);
  });
  return workspace;
}

}  // namespace quern::cpu
#endif
