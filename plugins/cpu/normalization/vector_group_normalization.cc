// Reads the input once for its statistics and once for the result, with the channels first or last.
// Each stretch is summed around the mean of those before it, so that its squares do not cancel.
#include <algorithm>
#include <cmath>

#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/normalization/group_normalization.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/normalization/vector_group_normalization.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/normalization/moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

// The mean is the sum of two floats, so that a large one loses nothing.
HWY_INLINE Vector Standardized(Vector x, Vector centre, Vector rest, Vector factor, Vector bias) {
  return hn::MulAdd(hn::Sub(hn::Sub(x, centre), rest), factor, bias);
}

// Takes a group by its index among those of all the samples.
HWY_FLATTEN void NormalizePlanes(const GroupNormalization& p, const Call& call, int64_t group) {
  constexpr int64_t kStretch = 2048, kSampled = 64;
  const int64_t pixels = p.pixels, count = p.group_channels * pixels;
  const float* input = call.tensor(GroupNormalization::kInput) + group * count;
  float* output = call.tensor(GroupNormalization::kOutput) + group * count;
  RunningMoments moments;
  auto centre = static_cast<float>(Moments(input, std::min(count, kSampled), 0).first);
  for (int64_t first = 0; first < count; first += kStretch) {
    const int64_t length = std::min(kStretch, count - first);
    const auto [offset, square] = Moments(input + first, length, centre);
    moments.Include(RunningMoments::Around(centre, length, offset, square));
    centre = static_cast<float>(moments.mean);
  }
  const double inverse = moments.InverseDeviation(p.epsilon);
  const Vector centres = Splat(centre), rest = Splat(static_cast<float>(moments.mean - centre));
  for (int64_t i = 0; i < p.group_channels; ++i, input += pixels, output += pixels) {
    const int64_t channel = group % p.groups * p.group_channels + i;
    const float scale = call.tensor(GroupNormalization::kScale)[p.scale.OffsetFor(channel)];
    const Vector factor = Splat(static_cast<float>(inverse * scale)),
                 bias = Splat(call.tensor(GroupNormalization::kBias)[p.bias.OffsetFor(channel)]);
    ForEachVector(pixels, [&](auto access, int64_t offset) HWY_ATTR {
      access.Store(Standardized(access.Load(input + offset), centres, rest, factor, bias),
                   output + offset);
    });
  }
}

// Gives each channel's moments over these pixels. `scratch` has three floats for each channel.
HWY_FLATTEN void MeasurePixels(const float* input, int64_t pixels, int64_t channels, float* scratch,
                               RunningMoments* moments) {
  constexpr int64_t kStretch = 128;
  float *centres = scratch, *sums = centres + channels, *squares = sums + channels;
  std::copy_n(input, channels, centres);
  std::fill_n(moments, channels, RunningMoments());
  // The first stretch is short, because it has only one pixel for its centre.
  for (int64_t length = 8; pixels > 0; pixels -= length, length = kStretch) {
    length = std::min(length, pixels);
    ForEachVector(channels, [&](auto access, int64_t c) HWY_ATTR {
      access.Store(Splat(0), sums + c);
      access.Store(Splat(0), squares + c);
    });
    // Several pixels go into the sums between a load and a store of those.
    constexpr int64_t kTogether = 8;
    for (int64_t first = 0; first < length; first += kTogether) {
      const int64_t end = std::min(first + kTogether, length);
      ForEachVector(channels, [&](auto access, int64_t c) HWY_ATTR {
        const Vector centre = access.Load(centres + c);
        Vector sum = Splat(0), square = Splat(0);
        for (int64_t i = first; i < end; ++i) {
          const Vector x = hn::Sub(access.Load(input + i * channels + c), centre);
          sum = hn::Add(sum, x);
          square = hn::MulAdd(x, x, square);
        }
        access.Store(hn::Add(sum, access.Load(sums + c)), sums + c);
        access.Store(hn::Add(square, access.Load(squares + c)), squares + c);
      });
    }
    const double share = 1 / static_cast<double>(length);
    for (int64_t c = 0; c < channels; ++c) {
      double sum = sums[c], square = squares[c];
      // A float's square may overflow where the result does not.
      if (HWY_UNLIKELY(std::isinf(square))) {
        sum = square = 0;
        for (int64_t i = 0; i < length; ++i) {
          const double x = double{input[i * channels + c]} - centres[c];
          sum += x;
          square += x * x;
        }
      }
      moments[c].Include(RunningMoments::Around(centres[c], length, sum * share, square * share));
      centres[c] = static_cast<float>(moments[c].mean);
    }
    input += length * channels;
  }
}

// `terms` has four lists along the channels, in the order in which Standardized takes them.
HWY_FLATTEN void StandardizePixels(const float* input, int64_t pixels, int64_t channels,
                                   const float* terms, float* output) {
  for (int64_t i = 0; i < pixels; ++i, input += channels, output += channels) {
    ForEachVector(channels, [&](auto access, int64_t c) HWY_ATTR {
      const auto term = [&](int64_t list)
                            HWY_ATTR { return access.Load(terms + list * channels + c); };
      access.Store(Standardized(access.Load(input + c), term(0), term(1), term(2), term(3)),
                   output + c);
    });
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(NormalizePlanes);
HWY_EXPORT(MeasurePixels);
HWY_EXPORT(StandardizePixels);

namespace {

constexpr int64_t kTaskElements = 1 << 14;

class PlanarKernel : public sdk::Kernel {
 public:
  explicit PlanarKernel(const GroupNormalization& normalization) : normalization_(normalization) {}

  void Run(const Call& call) const override {
    const GroupNormalization& p = normalization_;
    const int64_t groups = p.batch * p.groups,
                  tasks = CeilDiv(groups, CeilDiv(kTaskElements, p.group_channels * p.pixels));
    call.ParallelFor(tasks, [&](int64_t task, int64_t) {
      const Share share(groups, tasks, task);
      for (int64_t group = share.begin; group < share.end(); ++group)
        HWY_DYNAMIC_DISPATCH(NormalizePlanes)(p, call, group);
    });
  }

 private:
  const GroupNormalization normalization_;
};

// With the channels last, a sample's pixels are cut into parts. Their number does not depend on the
// threads, so neither does the result.
struct PixelParts {
  static constexpr int64_t kMaxParts = 16, kMinPixels = 64;

  PixelParts(const GroupNormalization& p, int64_t workers)
      : count(std::clamp<int64_t>(
            std::min(p.pixels / kMinPixels, p.pixels * p.channels / kTaskElements), 1, kMaxParts)),
        worker_floats(RoundUp(3 * p.channels, QUERN_ALIGNMENT)),
        scratch(layout.Add<float>(workers * worker_floats)),
        terms(layout.Add<float>(p.batch * 4 * p.channels)),
        moments(layout.Add<RunningMoments>(p.batch * count * p.channels)) {}

  int64_t count, worker_floats;
  ScratchLayout layout;
  Region<float> scratch, terms;
  Region<RunningMoments> moments;
};

class ChannelsLastKernel : public sdk::Kernel {
 public:
  ChannelsLastKernel(const GroupNormalization& normalization, const PixelParts& parts)
      : normalization_(normalization), parts_(parts) {}

  void Run(const Call& call) const override {
    const GroupNormalization& p = normalization_;
    const auto for_each_part = [&](auto body) {
      call.ParallelFor(p.batch * parts_.count, [&](int64_t task, int64_t worker) {
        const Share share(p.pixels, parts_.count, task % parts_.count);
        body(task, worker, (task / parts_.count * p.pixels + share.begin) * p.channels,
             share.count);
      });
    };
    const float* input = call.tensor(GroupNormalization::kInput);
    std::byte* workspace = call.workspace();
    for_each_part([&](int64_t part, int64_t worker, int64_t offset, int64_t pixels) {
      HWY_DYNAMIC_DISPATCH(MeasurePixels)
      (input + offset, pixels, p.channels,
       parts_.scratch.In(workspace) + worker * parts_.worker_floats,
       parts_.moments.In(workspace) + part * p.channels);
    });
    call.ParallelFor(p.batch, [&](int64_t sample, int64_t) { WorkOutTerms(call, sample); });
    for_each_part([&](int64_t part, int64_t, int64_t offset, int64_t pixels) {
      HWY_DYNAMIC_DISPATCH(StandardizePixels)
      (input + offset, pixels, p.channels, TermsOf(call, part / parts_.count),
       call.tensor(GroupNormalization::kOutput) + offset);
    });
  }

 private:
  float* TermsOf(const Call& call, int64_t sample) const {
    return parts_.terms.In(call.workspace()) + sample * 4 * normalization_.channels;
  }

  void WorkOutTerms(const Call& call, int64_t sample) const {
    const GroupNormalization& p = normalization_;
    RunningMoments* channels =
        parts_.moments.In(call.workspace()) + sample * parts_.count * p.channels;
    for (int64_t part = 1; part < parts_.count; ++part) {
      for (int64_t c = 0; c < p.channels; ++c) channels[c].Include(channels[part * p.channels + c]);
    }
    float* terms = TermsOf(call, sample);
    for (int64_t first = 0; first < p.channels; first += p.group_channels) {
      RunningMoments group;
      for (int64_t c = first; c < first + p.group_channels; ++c) group.Include(channels[c]);
      const auto centre = static_cast<float>(group.mean);
      const double inverse = group.InverseDeviation(p.epsilon);
      for (int64_t c = first; c < first + p.group_channels; ++c) {
        const float scale = call.tensor(GroupNormalization::kScale)[p.scale.OffsetFor(c)];
        terms[c] = centre;
        terms[p.channels + c] = static_cast<float>(group.mean - centre);
        terms[2 * p.channels + c] = static_cast<float>(inverse * scale);
        terms[3 * p.channels + c] = call.tensor(GroupNormalization::kBias)[p.bias.OffsetFor(c)];
      }
    }
  }

  const GroupNormalization normalization_;
  const PixelParts parts_;
};

bool IsDenseWithChannelsLast(sdk::Tensor tensor) {
  for (Dims* list : {&tensor.shape, &tensor.strides})
    std::rotate(list->begin() + 1, list->begin() + 2, list->end());
  return tensor.IsRowMajor();
}

}  // namespace

void VectorGroupNormalization(const Problem& problem, Candidates& candidates) {
  const std::optional<GroupNormalization> p = GroupNormalization::Parse(problem);
  if (!p || !problem.IsAll(QUERN_FLOAT32)) return;
  const sdk::Tensor &input = problem.tensors[GroupNormalization::kInput],
                    &output = problem.output();
  Candidate candidate{
      .name = "vector", .overwritable_inputs = 1, .create = sdk::Factory<PlanarKernel>(*p)};
  if (!input.IsRowMajor() || !output.IsRowMajor()) {
    const PixelParts parts(*p, problem.workers);
    candidate.workspace_bytes = parts.layout.bytes();
    candidate.create = sdk::Factory<ChannelsLastKernel>(*p, parts);
    if (!IsDenseWithChannelsLast(input) || !IsDenseWithChannelsLast(output))
      candidate.unusable_reason = "needs dense tensors, with the channels first or last in both";
  }
  candidates.push_back(std::move(candidate));
}

}  // namespace quern::cpu
#endif
