// The members of Gemm that rearrange its weights.
#include <algorithm>
#include <array>
#include <bit>

#include "plugins/cpu/copy/transpose.h"
#include "plugins/cpu/gemm/gemm.h"

namespace quern::cpu {

template <typename From, typename Convert>
void Gemm::PackPanels(const Call& call, const From* weights, const WeightLayout& layout,
                      std::byte* packed, Convert convert) const {
  using To = decltype(convert(*weights));
  constexpr int64_t kWidestPanel = 64;
  std::array<int64_t, kWidestPanel> places;
  for (int64_t c = 0; c < tile_.columns; ++c)
    places[c] = sizeof(To) == sizeof(float) ? c : NarrowPlace(tile_, c);
  call.ParallelFor(shape_.groups * panels_, [&](int64_t task, int64_t) {
    const int64_t group = task / panels_, first_column = task % panels_ * tile_.columns;
    const int64_t columns = std::min(tile_.columns, shape_.columns - first_column);
    const From* source =
        weights + layout.group_offsets[group] + first_column * layout.column_stride;
    To* panel = reinterpret_cast<To*>(packed + PanelOffset(0, task) * sizeof(float));
    for (int64_t k = 0; k < layout.depth; ++k) {
      for (int64_t tap = 0; tap < std::ssize(layout.tap_offsets); ++tap) {
        const From* from = source + layout.tap_offsets[tap] + k * layout.depth_stride;
        To* to = panel + (tap * layout.depth + k) * tile_.columns;
        if (columns < tile_.columns) std::fill_n(to, tile_.columns, To{});
        for (int64_t c = 0; c < columns; ++c)
          to[sizeof(To) == sizeof(float) ? c : places[c]] = convert(from[c * layout.column_stride]);
      }
    }
  });
}

void Gemm::Pack(const Call& call, const void* weights, const WeightLayout& layout,
                std::byte* packed, QuernDataType type) const {
  const auto* halves = static_cast<const uint16_t*>(weights);
  if (type == QUERN_FLOAT32) {
    PackPanels(call, static_cast<const float*>(weights), layout, packed, [](float w) { return w; });
  } else if (type == tile_.weight_type) {
    PackPanels(call, halves, layout, packed, [](uint16_t bits) { return bits; });
  } else {
    PackPanels(call, halves, layout, packed, [type](uint16_t bits) {
      return type == QUERN_FLOAT16 ? static_cast<float>(std::bit_cast<_Float16>(bits))
                                   : std::bit_cast<float>(uint32_t{bits} << 16);
    });
  }
  if (!rounded_) return;
  call.ParallelFor(shape_.groups * passes_, [&](int64_t task, int64_t) {
    RoundPass(task / passes_, task % passes_, panels_, packed);
  });
}

void Gemm::RoundPass(int64_t group, int64_t index, int64_t panels, std::byte* packed) const {
  auto* floats = reinterpret_cast<float*>(packed);
  const Pass pass = PassAt(index);
  rounded_->Pack(floats + PanelOffset(group, 0) + pass.first_term * tile_.columns,
                 PanelOffset(0, 1), panels, pass.taps * pass.depth,
                 floats + RoundedOffset(group, index));
}

void Gemm::PackAlone(const float* matrix, int64_t depth_stride, int64_t column_stride,
                     int64_t columns, std::byte* packed) const {
  auto* panel = reinterpret_cast<float*>(packed);
  if (column_stride == 1)
    tile_.pack(matrix, depth_stride, shape_.depth, columns, panel, PanelOffset(0, 1));
  for (int64_t first = 0; first < columns && column_stride != 1;
       first += tile_.columns, panel += PanelOffset(0, 1)) {
    const int64_t width = std::min(tile_.columns, columns - first);
    const float* source = matrix + first * column_stride;
    if (width < tile_.columns) std::fill_n(panel, PanelOffset(0, 1), 0.0F);
    if (depth_stride == 1) {
      Transpose(source, column_stride, width, shape_.depth, panel, tile_.columns);
      continue;
    }
    for (int64_t k = 0; k < shape_.depth; ++k) {
      for (int64_t c = 0; c < width; ++c)
        panel[k * tile_.columns + c] = source[k * depth_stride + c * column_stride];
    }
  }
  for (int64_t pass = 0; rounded_ && pass < passes_; ++pass)
    RoundPass(0, pass, CeilDiv(columns, tile_.columns), packed);
}

}  // namespace quern::cpu
