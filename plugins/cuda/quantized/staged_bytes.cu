// The libraries' tensor cores take only int8 with no zero points, and channels in sixteens. So the
// operands are staged like that, and a last pass corrects the sums, which stay exact:
//
//   sum (x - a)(w - b) = sum xw - a sum w - b sum x + terms a b
//
// Padding is staged as a. One more filter, of ones, has the library work out the sum of x too.
#include <format>

#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/quantized/byte_terms.cuh"

namespace quern::cuda {
namespace {

constexpr int64_t kChannelStep = 16;

// Writes words of four channels, as [N, height, width, rows.taps, columns.taps, channels / 4].
struct StageInput {
  __device__ void operator()(int index) const {
    int n = index;
    const int channel = by_words.Split(n) * 4, kx = by_column_taps.Split(n),
              ky = by_row_taps.Split(n);
    const int x = columns.Source(by_width.Split(n), kx), y = rows.Source(by_height.Split(n), ky);
    const bool is_inside = rows.Covers(y) && columns.Covers(x);
    uint32_t word = 0;
    for (int lane = 0; lane < 4 && channel + lane < image.channels; ++lane) {
      const int value = is_inside
                            ? input[image.Offset(n, y, x) + image.ChannelOffset(channel + lane)]
                            : input.Zero();
      word |= uint32_t{static_cast<uint8_t>(value)} << 8 * lane;
    }
    staged[index] = word;
  }

  SignedBytes input;
  uint32_t* staged;
  sdk::Image image;
  Slide rows, columns;
  Divisor by_words, by_column_taps, by_row_taps, by_width, by_height;
};

// Writes [filters, taps, channels].
struct StageFilter {
  __device__ void operator()(int index) const {
    int filter = index;
    const int channel = by_channels.Split(filter), kx = by_column_taps.Split(filter),
              ky = by_row_taps.Split(filter);
    int value = filter == c.output.channels ? 1 : 0;
    if (channel >= c.input.channels) {
      value = 0;
    } else if (filter < c.output.channels) {
      value =
          weights[c.FilterOffset(0, filter) + c.TapOffset(ky, kx) + c.FilterDepthOffset(channel)];
    }
    staged[index] = static_cast<int8_t>(value);
  }

  SignedBytes weights;
  int8_t* staged;
  sdk::Convolution c;
  Divisor by_channels, by_column_taps, by_row_taps;
};

struct SumFilter {
  __device__ void operator()(int filter) const {
    int sum = 0;
    for (int64_t i = 0; i < depth; ++i) sum += staged[filter * depth + i];
    sums[filter] = sum;
  }

  const int8_t* staged;
  int32_t* sums;
  int64_t depth;
};

struct CorrectSum {
  __device__ void operator()(int index) const {
    const Position at = walk.At(index);
    const uint32_t* pixel = sums + ((at.n * output.height + at.y) * output.width + at.x) * filters;
    const uint32_t a = terms.left.Zero(), b = terms.right.Zero(at.channel);
    terms.Store(output.Offset(at.n, at.y, at.x) + output.ChannelOffset(at.channel), at.channel,
                pixel[at.channel] - a * filter_sums[at.channel] - b * pixel[output.channels] +
                    count * a * b);
  }

  ByteTerms terms;
  const uint32_t *sums, *filter_sums;
  sdk::Image output;
  ImageWalk walk;
  int64_t filters;
  uint32_t count;
};

// The workspace holds the input, the sums, and then the filter unless that is constant.
class ByteStaging {
 public:
  // If it `unfolds` the windows, the inner problem is a MatMul, and otherwise a Convolution.
  ByteStaging(ByteProduct product, const sdk::Convolution& c, bool unfolds)
      : product_(std::move(product)),
        c_(c),
        unfolds_(unfolds),
        channels_(RoundUp(c.input.channels, kChannelStep)),
        filters_(RoundUp(c.output.channels + 1, kChannelStep)),
        depth_(c.window.taps() * channels_),
        height_(unfolds ? c.output.height : Reach(c.window.y, c.output.height)),
        width_(unfolds ? c.output.width : Reach(c.window.x, c.output.width)),
        input_bytes_(c.input.batch * height_ * width_ * (unfolds ? depth_ : channels_)),
        sums_offset_(RoundUp(input_bytes_, QUERN_ALIGNMENT)),
        filter_offset_(sums_offset_ + c.output.pixels() * filters_ * 4),
        filter_bytes_(filters_ * (depth_ + 4)),
        packs_(product_.plain.tensors[1].constant) {}

  void Offer(const Library& library, Candidates& candidates) const {
    // Beyond this a sum might not fit, and the libraries do not say whether it wraps.
    constexpr int64_t kMostTerms = (1 << 17) - 1;
    if (depth_ > kMostTerms || filter_offset_ + filter_bytes_ > INT32_MAX) return;
    Candidates inner;
    library(InnerProblem(), inner);
    Detour{
        .workspace_bytes = RoundUp(filter_offset_ + (packs_ ? 0 : filter_bytes_), QUERN_ALIGNMENT),
        .run = [self = *this](const Call& call,
                              const Detour::Inner& multiply) { self.Run(call, multiply); },
        .pack = [self = *this](const Call& call) { self.WriteFilter(call, call.packed()); },
        .declare = [&](Candidate& candidate) { Declare(candidate); }}
        .Offer(std::move(inner), candidates);
  }

 private:
  static int64_t Reach(const sdk::WindowAxis& axis, int64_t steps) {
    return (steps - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
  }

  void Declare(Candidate& candidate) const {
    if (!packs_) return;
    candidate.packed_bytes = filter_bytes_;
    candidate.packed_inputs = 1 << 1;
    candidate.packing = std::format("signed filter {}", c_.flipped);
  }

  Problem InnerProblem() const {
    Problem inner = product_.plain;
    inner.input_count = 2;
    sdk::Operation& operation = inner.operations[0];
    operation.inputs = {0, 1};
    operation.outputs = {2};
    const auto tensor = [](QuernDataType type, Dims shape, Dims strides) {
      for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= shape[axis] == 1 ? 0 : 1;
      return sdk::Tensor{.data_type = type,
                         .shape = std::move(shape),
                         .strides = std::move(strides),
                         .alignment = 16};
    };
    const auto image = [&](QuernDataType type, int64_t n, int64_t channels, int64_t h, int64_t w) {
      return tensor(type, {n, channels, h, w}, {h * w * channels, 1, w * channels, channels});
    };
    const int64_t pixels = c_.output.pixels();
    const auto& [y, x] = c_.window;
    if (unfolds_) {
      operation.name = "MatMul";
      operation.attributes.clear();
      inner.tensors = {tensor(QUERN_INT8, {pixels, depth_}, {depth_, 1}),
                       tensor(QUERN_INT8, {depth_, filters_}, {1, depth_}),
                       tensor(QUERN_INT32, {pixels, filters_}, {filters_, 1})};
    } else {
      operation = PlainConvolution({y.stride, x.stride}, {y.dilation, x.dilation}, operation);
      inner.tensors = {
          image(QUERN_INT8, c_.input.batch, channels_, height_, width_),
          image(QUERN_INT8, filters_, channels_, y.taps, x.taps),
          image(QUERN_INT32, c_.input.batch, filters_, c_.output.height, c_.output.width)};
    }
    return inner;
  }

  // Each filter's sum follows the filters.
  void WriteFilter(const Call& call, void* memory) const {
    auto* staged = static_cast<int8_t*>(memory);
    LaunchForEach(call, filters_ * depth_,
                  StageFilter{{call, product_.plain, 1, -1},
                              staged,
                              c_,
                              Divisor(channels_),
                              Divisor(c_.window.x.taps),
                              Divisor(c_.window.y.taps)});
    LaunchForEach(
        call, filters_,
        SumFilter{staged, reinterpret_cast<int32_t*>(staged + filters_ * depth_), depth_});
  }

  void Run(const Call& call, const Detour::Inner& multiply) const {
    const ByteTerms terms(call, product_);
    const auto slide = [&](const sdk::WindowAxis& axis, int64_t extent) {
      return Slide(unfolds_ ? axis : sdk::WindowAxis{.pad_begin = axis.pad_begin}, extent);
    };
    const Slide rows = slide(c_.window.y, c_.input.height),
                columns = slide(c_.window.x, c_.input.width);
    std::byte *input = call.workspace(), *sums = input + sums_offset_;
    std::byte* filter = packs_ ? static_cast<std::byte*>(call.packed()) : input + filter_offset_;
    if (!packs_) WriteFilter(call, filter);
    LaunchForEach(call, input_bytes_ / 4,
                  StageInput{terms.left, reinterpret_cast<uint32_t*>(input), c_.input, rows,
                             columns, Divisor(channels_ / 4), Divisor(columns.taps),
                             Divisor(rows.taps), Divisor(width_), Divisor(height_)});
    void* const tensors[] = {input, filter, sums};
    multiply(tensors);
    const ImageWalk walk(c_.output);
    LaunchForEach(
        call, walk.count(),
        CorrectSum{terms, reinterpret_cast<uint32_t*>(sums),
                   reinterpret_cast<uint32_t*>(filter + filters_ * depth_), c_.output, walk,
                   filters_, static_cast<uint32_t>(c_.window.taps() * c_.input.channels)});
  }

  ByteProduct product_;
  sdk::Convolution c_;
  bool unfolds_;
  // The first two are padded. Height and width are those of the staged input.
  int64_t channels_, filters_, depth_, height_, width_;
  int64_t input_bytes_, sums_offset_, filter_offset_, filter_bytes_;
  bool packs_;
};

}  // namespace

void StagedByteProduct(const Library& library, const Problem& problem, Candidates& candidates) {
  const std::optional<ByteProduct> product = ByteProduct::Parse(problem);
  if (!product) return;
  std::optional<sdk::Convolution> c = sdk::Convolution::ParseForward(product->plain);
  if (!c) c = sdk::Convolution::FromMatMul(product->plain);
  if (!c || c->groups > 1 || c->per_sample || c->input.channels == 0) return;
  ByteStaging(*product, *c, /*unfolds=*/true).Offer(library, candidates);
  ByteStaging(*product, *c, /*unfolds=*/false).Offer(library, candidates);
}

}  // namespace quern::cuda
