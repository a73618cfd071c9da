// Fourier and ShortTimeFourier, which both transform many lines of a tensor.
#include <optional>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/fourier/transform.h"

namespace quern::cpu {
namespace {

struct FourierLines {
  // The lines of the input, or of the output.
  struct Side {
    Side(const sdk::Tensor& tensor, int64_t axis)
        : strides(tensor.strides.begin(), tensor.strides.end() - 1),
          samples(tensor.shape[axis]),
          sample_stride(tensor.strides[axis]),
          part_stride(tensor.strides.back()),
          is_complex(tensor.shape.back() == 2) {
      strides.erase(strides.begin() + axis);
    }

    // From line to line, along each of the other axes.
    Dims strides;
    int64_t samples, sample_stride, part_stride;
    bool is_complex;
  };

  FourierLines(const Problem& problem, int64_t input_axis, int64_t output_axis)
      : input(problem.tensors[0], input_axis),
        output(problem.output(), output_axis),
        counts(problem.output().shape.begin(), problem.output().shape.end() - 1) {
    counts.erase(counts.begin() + output_axis);
    for (int64_t extent : counts) count *= extent;
  }

  int64_t Offset(const Side& side, int64_t line) const {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(counts) - 1; axis >= 0; line /= counts[axis--])
      offset += line % counts[axis] * side.strides[axis];
    return offset;
  }

  Side input, output;
  Dims counts;
  int64_t count = 1, length = 0;
  bool is_inverse = false;
  // The input is the first half of a real signal's spectrum.
  bool is_half = false;
  // That of input 1, if it is a window.
  std::optional<int64_t> window_stride;
};

std::optional<FourierLines> ReadFourierLines(const Problem& problem) {
  if (const sdk::Operation* whole =
          problem.Single("Fourier", {"axis", "inverse", "length", "onesided"})) {
    FourierLines lines(problem, whole->Int("axis"), whole->Int("axis"));
    lines.length = whole->Int("length");
    lines.is_inverse = whole->Int("inverse") != 0;
    lines.is_half = lines.is_inverse && whole->Int("onesided") != 0;
    return lines;
  }
  const sdk::Operation* framed = problem.Single("ShortTimeFourier", {"onesided", "step"});
  if (framed == nullptr) return std::nullopt;
  FourierLines lines(problem, 1, 2);
  lines.input.strides.push_back(
      lines.counts[1] > 1 ? framed->Int("step") * lines.input.sample_stride : 0);
  lines.length = problem.tensors[1].shape[0];
  lines.window_stride = problem.tensors[1].strides[0];
  return lines;
}

// A task copies a few lines side by side into planes, so that each is a lane of the vectors.
template <typename Stored, typename Real>
class FourierKernel : public sdk::Kernel {
 public:
  static constexpr int64_t kMaxWidth = 32;

  struct Layout {
    Layout(const FourierLines& lines, int64_t workers, int64_t most_lines)
        : transform(lines.length, scratch) {
      // The four planes of a task should stay in the second cache.
      constexpr int64_t kPlaneBytes = 128 << 10;
      const int64_t fitting = kPlaneBytes / (transform.points() * int64_t{sizeof(Real)});
      width = std::max<int64_t>(1, std::min({most_lines, fitting, CeilDiv(lines.count, workers)}));
      width = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(width)));
      // The odd cache lines keep the planes from competing for the same sets.
      plane = RoundUp(transform.points() * width, 16) + 48;
      planes = scratch.Add<Real>(4 * plane * (CeilDiv(lines.count, width) > 1 ? workers : 1));
    }

    ScratchLayout scratch;
    FourierTransform<Real> transform;
    int64_t width, plane;
    Region<Real> planes;
  };

  FourierKernel(FourierLines lines, Layout layout)
      : lines_(std::move(lines)),
        layout_(std::move(layout)),
        roots_(layout_.transform.MakeRoots()) {}

  void Run(const Call& call) const override {
    const auto planes = [&](int64_t index) {
      Real* first = layout_.planes.In(call.workspace()) + 2 * index * layout_.plane;
      return ComplexPlanes<Real>{first, first + layout_.plane};
    };
    layout_.transform.FillTables(roots_, call.workspace(), planes(0), planes(1));
    const int64_t tasks = CeilDiv(lines_.count, layout_.width);
    call.ParallelFor(tasks, [&](int64_t task, int64_t worker) {
      const int64_t first = task * layout_.width, own = tasks > 1 ? 2 * worker : 0,
                    width = std::min(layout_.width, lines_.count - first);
      Load(call, first, width, planes(own));
      Store(call, first, width,
            layout_.transform.Run(call.workspace(), planes(own), planes(own + 1), width));
    });
  }

 private:
  // Calls copy(offset of the line, its column, begin, end) for stretches of samples that are short
  // enough for their rows to stay in the first cache.
  template <typename Copy>
  void ForEachStretch(const FourierLines::Side& side, int64_t first, int64_t width, int64_t samples,
                      Copy copy) const {
    constexpr int64_t kStretch = 64;
    std::array<int64_t, kMaxWidth> offsets{};
    for (int64_t i = 0; i < width; ++i) offsets[i] = lines_.Offset(side, first + i);
    for (int64_t begin = 0; begin < samples; begin += kStretch) {
      for (int64_t i = 0; i < width; ++i)
        copy(offsets[i], i, begin, std::min(begin + kStretch, samples));
    }
  }

  void Load(const Call& call, int64_t first, int64_t width, ComplexPlanes<Real> to) const {
    const FourierLines::Side& side = lines_.input;
    const int64_t length = lines_.length, stride = side.sample_stride, part = side.part_stride,
                  samples = std::min(side.samples, lines_.is_half ? length / 2 + 1 : length),
                  end_of_plane = layout_.transform.points() * width;
    std::fill(to.real + samples * width, to.real + end_of_plane, Real{0});
    std::fill(to.imaginary + (side.is_complex ? samples * width : 0), to.imaginary + end_of_plane,
              Real{0});
    // An inverse transform is a forward one between two conjugations.
    const Real sign = lines_.is_inverse != layout_.transform.is_convolution() ? -1 : 1;
    const Stored one = 1, *window = lines_.window_stride ? call.tensor<Stored>(1) : &one;
    const int64_t window_stride = lines_.window_stride.value_or(0);
    ForEachStretch(side, first, width, samples,
                   [&](int64_t offset, int64_t i, int64_t begin, int64_t end) {
                     const Stored* line = call.tensor<Stored>(0) + offset;
                     for (int64_t k = begin; k < end; ++k)
                       to.real[k * width + i] = Real{line[k * stride]} * window[k * window_stride];
                     if (!side.is_complex) return;
                     for (int64_t k = begin; k < end; ++k)
                       to.imaginary[k * width + i] =
                           sign * line[k * stride + part] * window[k * window_stride];
                   });
    for (int64_t k = 1; lines_.is_half && 2 * k < length; ++k) {
      std::copy_n(to.real + k * width, width, to.real + (length - k) * width);
      for (int64_t i = 0; i < width; ++i)
        to.imaginary[(length - k) * width + i] = -to.imaginary[k * width + i];
    }
  }

  void Store(const Call& call, int64_t first, int64_t width, ComplexPlanes<Real> from) const {
    const FourierLines::Side& side = lines_.output;
    const int64_t stride = side.sample_stride, part = side.part_stride;
    const Real scale = lines_.is_inverse ? Real{1} / static_cast<Real>(lines_.length) : 1,
               imaginary_scale = lines_.is_inverse ? -scale : scale;
    ForEachStretch(side, first, width, side.samples,
                   [&](int64_t offset, int64_t i, int64_t begin, int64_t end) {
                     Stored* line = call.tensor<Stored>(lines_.window_stride ? 2 : 1) + offset;
                     for (int64_t k = begin; k < end; ++k) {
                       line[k * stride] = static_cast<Stored>(from.real[k * width + i] * scale);
                       if (!side.is_complex) continue;
                       line[k * stride + part] =
                           static_cast<Stored>(from.imaginary[k * width + i] * imaginary_scale);
                     }
                   });
  }

  const FourierLines lines_;
  const Layout layout_;
  const FourierTransform<Real>::Roots roots_;
};

template <typename Stored, typename Real>
Candidate FourierCandidate(const Problem& problem, const FourierLines& lines, bool is_naive) {
  using Kernel = FourierKernel<Stored, Real>;
  const typename Kernel::Layout layout(lines, problem.workers, is_naive ? 1 : Kernel::kMaxWidth);
  Candidate candidate =
      is_naive ? Naive<Kernel>(lines, layout)
               : Candidate{.name = "stockham", .create = sdk::Factory<Kernel>(lines, layout)};
  candidate.workspace_bytes = layout.scratch.bytes();
  return candidate;
}

}  // namespace

// The direct sums would take hours for a long signal. So the reference is a fast transform too, of
// one line at a time and in float64.
void FourierTransforms(const Problem& problem, Candidates& candidates) {
  const std::optional<FourierLines> lines = ReadFourierLines(problem);
  if (!lines) return;
  if (problem.IsAll(QUERN_FLOAT32)) {
    // In float32, the quiet bins of a steady frame often cancel to exactly 0. A model that takes
    // their phase as atan(imaginary / real), as Kokoro does, would make NaN of them.
    candidates.push_back(lines->window_stride
                             ? FourierCandidate<float, double>(problem, *lines, false)
                             : FourierCandidate<float, float>(problem, *lines, false));
    candidates.push_back(FourierCandidate<float, double>(problem, *lines, true));
  } else {
    for (const bool is_naive : {false, true})
      candidates.push_back(FourierCandidate<double, double>(problem, *lines, is_naive));
  }
}

}  // namespace quern::cpu
