// 8-bit matrix products and convolutions, which is how Quern reaches AMX. oneDNN's own zero points
// and scales pass through floats, so it gives only the plain sums of uint8 times int8. The CPU
// plugin's code does the rest, and both plugins therefore give the same bits.
#include <algorithm>
#include <exception>
#include <format>
#include <mutex>
#include <numeric>

#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/quantized/byte_tile.h"
#include "plugins/cpu/quantized/operands.h"
#include "plugins/cpu/quantized/panels.h"
#include "plugins/onednn/primitive.h"

namespace quern::onednn {
namespace {

using cpu::Layer;
using cpu::Panels;
using cpu::Region;
using Type = dnnl::memory::data_type;

// One of AMX's tiles has this many rows and columns.
constexpr int64_t kTileSide = 16;
constexpr int64_t kMaxTaskRows = 8 * kTileSide, kMaxTerms = 1 << 15;

// Without VNNI or AMX, oneDNN adds pairs of products in 16 bits, which can saturate.
bool SumsAreExact() {
  const auto has = [](dnnl::cpu_isa wanted) {
    const auto bits = static_cast<unsigned>(wanted);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
  };
  return has(dnnl::cpu_isa::avx2_vnni) || has(dnnl::cpu_isa::avx512_core_vnni);
}

// As ParallelFor, for tasks that call oneDNN on their own thread and so may throw.
template <typename Task>
void RunTasks(const sdk::Call& call, int64_t count, Task task) {
  std::exception_ptr failure;
  std::once_flag first;
  call.ParallelFor(count, [&](int64_t index, int64_t worker) {
    try {
      PlanFor(1);
      task(index, worker);
    } catch (...) {
      std::call_once(first, [&] { failure = std::current_exception(); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

// One primitive multiplies a task's rows by a panel of weights. A packed panel begins with the sums
// of its columns.
struct Design {
  Design(const sdk::Problem& problem, const Layer& parsed)
      : layer(parsed),
        operands(problem),
        terms(layer.window.taps() * layer.input.channels),
        panel_count(sdk::CeilDiv(layer.output.channels, cpu::kMaxBytePanelColumns)),
        width(sdk::RoundUp(sdk::CeilDiv(layer.output.channels, panel_count), kTileSide)),
        panels(problem, layer,
               {.tile_rows = kTileSide,
                .max_rows = kMaxTaskRows,
                .unit_columns = width,
                .panel_units = 1,
                .split = cpu::GemmVariant::Split::kColumns,
                .cycles = static_cast<double>(layer.output.pixels() * layer.output.channels) *
                          static_cast<double>(terms) / 256},
               scratch),
        height(panels.task_rows()),
        plain_weights({terms, width}, Type::s8, dnnl::memory::format_tag::ab),
        product(DescribeProduct()),
        rows(scratch.Add<uint8_t>(height * terms)),
        row_terms(scratch.Add<int32_t>(height)),
        sums(scratch.Add<int32_t>(height * width)),
        scratchpad(
            scratch.Add<std::byte>(static_cast<int64_t>(product.scratchpad_desc().get_size()))),
        column_sums(panel.Add<uint32_t>(width)),
        weights(panel.Add<std::byte>(static_cast<int64_t>(product.weights_desc().get_size()))) {}

  dnnl::matmul::primitive_desc DescribeProduct() const {
    using Tag = dnnl::memory::format_tag;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    PlanFor(1);
    return {Engine(), Description({height, terms}, Type::u8, Tag::ab),
            Description({terms, width}, Type::s8, Tag::any),
            Description({height, width}, Type::s32, Tag::ab), attributes};
  }

  Layer layer;
  cpu::ByteOperands operands;
  int64_t terms, panel_count, width;
  cpu::ScratchLayout scratch, panel;
  Panels panels;
  int64_t height;
  Description plain_weights;
  dnnl::matmul::primitive_desc product;
  // In a worker's scratch.
  Region<uint8_t> rows;
  Region<int32_t> row_terms, sums;
  Region<std::byte> scratchpad;
  // In a packed panel.
  Region<uint32_t> column_sums;
  Region<std::byte> weights;
};

class ByteKernel : public sdk::Kernel {
 public:
  explicit ByteKernel(Design design) : design_(std::move(design)) {
    PlanFor(1);
    multiply_ = dnnl::primitive(design_.product);
    reorder_ = dnnl::reorder(dnnl::reorder::primitive_desc(
        Engine(), design_.plain_weights, Engine(), design_.product.weights_desc()));
  }

  void Pack(const sdk::Call& call) const override {
    RunTasks(call, design_.panel_count, [&](int64_t panel, int64_t) { PackPanel(call, panel); });
  }

  void Run(const sdk::Call& call) const override {
    RunTasks(call, design_.panels.tasks(), [&](int64_t index, int64_t worker) {
      RunTask(call, design_.panels.At(index), call.workspace() + worker * design_.scratch.bytes());
    });
  }

 private:
  std::byte* PanelAt(const sdk::Call& call, int64_t panel) const {
    return static_cast<std::byte*>(call.packed()) + panel * design_.panel.bytes();
  }

  void PackPanel(const sdk::Call& call, int64_t panel) const {
    const Layer& layer = design_.layer;
    const int64_t first = panel * design_.width, depth = layer.input.channels,
                  columns = std::min(design_.width, layer.output.channels - first);
    std::byte* packed = PanelAt(call, panel);
    std::fill_n(packed, design_.panel.bytes(), std::byte{0});
    std::vector<int8_t> plain(design_.terms * design_.width);
    for (int64_t term = 0; term < design_.terms; ++term) {
      const int64_t tap = term / depth, taps_across = layer.window.x.taps;
      const uint8_t* from = call.tensor<uint8_t>(layer.filter_index) +
                            layer.TapOffset(tap / taps_across, tap % taps_across) +
                            layer.FilterDepthOffset(term % depth);
      for (int64_t c = 0; c < columns; ++c) {
        const int32_t weight = design_.operands.Right(from[layer.FilterOffset(0, first + c)]);
        plain[term * design_.width + c] = static_cast<int8_t>(weight);
        design_.column_sums.In(packed)[c] += weight;
      }
    }
    reorder_.execute(
        dnnl::stream(Engine()),
        {{DNNL_ARG_FROM, {design_.plain_weights, Engine(), plain.data()}},
         {DNNL_ARG_TO, {design_.product.weights_desc(), Engine(), design_.weights.In(packed)}}});
  }

  // Lays each pixel's window out as one row of uint8, with the zero point for padding.
  void StageRows(const sdk::Call& call, sdk::Range pixels, uint8_t* to) const {
    const Layer& layer = design_.layer;
    const uint8_t flip = design_.operands.left_flip();
    const auto zero = static_cast<uint8_t>(design_.operands.LeftZero(call));
    const int64_t depth = layer.input.channels;
    cpu::PixelCursor pixel(layer.output, pixels.begin);
    for (int64_t row = 0; row < pixels.size(); ++row, pixel.Advance()) {
      for (int64_t ky = 0; ky < layer.window.y.taps; ++ky) {
        const int64_t y = layer.InputPosition(layer.window.y, pixel.y, ky, layer.input.height);
        for (int64_t kx = 0; kx < layer.window.x.taps; ++kx, to += depth) {
          const int64_t x = layer.InputPosition(layer.window.x, pixel.x, kx, layer.input.width);
          if (y < 0 || x < 0) {
            std::fill_n(to, depth, zero);
            continue;
          }
          const uint8_t* from =
              call.tensor<uint8_t>(layer.input_index) + layer.input.Offset(pixel.n, y, x);
          std::transform(from, from + depth, to, [flip](uint8_t stored) { return stored ^ flip; });
        }
      }
    }
  }

  // The terms are worked out as uint32, so that they wrap like the sums.
  void RunTask(const sdk::Call& call, const Panels::Task& task, std::byte* scratch) const {
    const Design& d = design_;
    const auto zero = static_cast<uint32_t>(d.operands.LeftZero(call));
    uint8_t* rows = d.rows.In(scratch);
    StageRows(call, task.pixels, rows);
    for (int64_t row = 0; row < task.pixels.size(); ++row) {
      const uint32_t sum =
          std::reduce(rows + row * d.terms, rows + (row + 1) * d.terms, 0U, std::plus<uint32_t>());
      d.row_terms.In(scratch)[row] = static_cast<int32_t>(sum - zero * d.terms);
    }

    alignas(QUERN_ALIGNMENT) int32_t terms[cpu::kMaxBytePanelColumns],
        zeros[cpu::kMaxBytePanelColumns];
    alignas(QUERN_ALIGNMENT) float factors[cpu::kMaxBytePanelColumns];
    const uint32_t* bias =
        d.operands.scales() ? nullptr : call.tensor<uint32_t>(d.layer.epilogue.bias);
    const dnnl::stream stream(Engine());
    d.panels.ForEach(call, task, scratch, [&](sdk::Range columns, const cpu::Destination& to) {
      std::byte* panel = PanelAt(call, columns.begin / d.width);
      Multiply(stream, panel, scratch);
      for (int64_t c = 0; c < to.columns; ++c) {
        terms[c] = static_cast<int32_t>((bias ? bias[columns.begin + c] : 0) -
                                        zero * d.column_sums.In(panel)[c]);
      }
      d.operands.RightZeros(call, columns, zeros);
      if (d.operands.scales()) d.operands.Factors(call, columns, factors);
      cpu::FinishByteSums({.column_terms = terms,
                           .column_zeros = zeros,
                           .row_terms = d.row_terms.In(scratch),
                           .factors = d.operands.scales() ? factors : nullptr,
                           .destination = to},
                          d.sums.In(scratch), d.width);
    });
  }

  void Multiply(const dnnl::stream& stream, std::byte* panel, std::byte* scratch) const {
    const Design& d = design_;
    multiply_.execute(
        stream,
        {{DNNL_ARG_SRC, {d.product.src_desc(), Engine(), d.rows.In(scratch)}},
         {DNNL_ARG_WEIGHTS, {d.product.weights_desc(), Engine(), d.weights.In(panel)}},
         {DNNL_ARG_DST, {d.product.dst_desc(), Engine(), d.sums.In(scratch)}},
         {DNNL_ARG_SCRATCHPAD, {d.product.scratchpad_desc(), Engine(), d.scratchpad.In(scratch)}}});
  }

  const Design design_;
  dnnl::primitive multiply_, reorder_;
};

std::string Objection(const sdk::Problem& problem, const Layer& layer) {
  if (layer.groups != 1 || layer.per_sample || !problem.tensors[layer.filter_index].constant)
    return "needs one group of constant weights";
  if (!layer.input.IsChannelsLast()) return "needs a channels-last input";
  const int64_t terms = layer.window.taps() * layer.input.channels;
  if (terms == 0 || terms > kMaxTerms || problem.output().elements() == 0)
    return std::format("needs an output, and sums of 1 to {} terms", kMaxTerms);
  return "";
}

}  // namespace

void ByteProducts(const sdk::Problem& problem, sdk::Candidates& candidates) {
  if (!SumsAreExact()) return;
  const std::optional<Layer> layer = cpu::ParseByteLayer(problem);
  if (!layer) return;
  sdk::Candidate& candidate =
      candidates.emplace_back(sdk::Candidate{.name = "bytes",
                                             .category = QUERN_CATEGORY_MATMUL,
                                             .unusable_reason = Objection(problem, *layer)});
  if (!candidate.unusable_reason.empty()) return;
  const Design design(problem, *layer);
  candidate.unusable_reason = design.panels.Objection();
  if (IsReference(design.product)) candidate.unusable_reason = kOnlyReference;
  candidate.workspace_bytes = layer->workers * design.scratch.bytes();
  candidate.packed_bytes = design.panel_count * design.panel.bytes();
  candidate.packed_inputs = uint64_t{1} << layer->filter_index;
  candidate.packing = PackingName(std::format("bytes flipped={}", layer->flipped),
                                  design.plain_weights, design.product.weights_desc());
  candidate.overwritable_inputs = layer->OverwritableInputs();
  candidate.create = sdk::Factory<ByteKernel>(design);
}

}  // namespace quern::onednn
