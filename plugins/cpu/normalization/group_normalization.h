#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "plugins/cpu/algorithms.h"

namespace quern::cpu {

struct GroupNormalization {
  enum Tensor { kInput, kScale, kBias, kOutput };

  // Empty for any other problem.
  static std::optional<GroupNormalization> Parse(const Problem& problem) {
    const sdk::Operation* operation = problem.Single("GroupNormalization", {"epsilon", "groups"});
    if (operation == nullptr) return {};
    const sdk::Tensor& input = problem.tensors[kInput];
    const int64_t batch = input.shape[0], channels = input.shape[1],
                  groups = operation->Int("groups") > 0 ? operation->Int("groups") : channels;
    const auto list = [&](Tensor tensor) {
      return List{channels / problem.tensors[tensor].shape[0], problem.tensors[tensor].strides[0]};
    };
    return GroupNormalization{.epsilon = operation->Floats("epsilon")[0],
                              .batch = batch,
                              .channels = channels,
                              .pixels = input.elements() / (batch * channels),
                              .groups = groups,
                              .group_channels = channels / groups,
                              .scale = list(kScale),
                              .bias = list(kBias)};
  }

  // It has an element for each channel, or for each group.
  struct List {
    int64_t OffsetFor(int64_t channel) const { return channel / channels_per_element * stride; }

    int64_t channels_per_element, stride;
  };

  double epsilon;
  int64_t batch, channels, pixels, groups, group_channels;
  List scale, bias;
};

// The mean and the variance of numbers that come a few at a time.
struct RunningMoments {
  // From the means of x - centre and of its square.
  static RunningMoments Around(double centre, int64_t count, double offset, double square) {
    const auto real_count = static_cast<double>(count);
    return {real_count, centre + offset, std::max(square - offset * offset, 0.0) * real_count};
  }

  // `other` must not be empty.
  void Include(const RunningMoments& other) {
    const double distance = other.mean - mean, share = other.count / (count + other.count);
    squares += other.squares + distance * distance * count * share;
    mean += distance * share;
    count += other.count;
  }
  double InverseDeviation(double epsilon) const { return 1 / std::sqrt(squares / count + epsilon); }

  double count = 0, mean = 0;
  // The sum of the squared distances from the mean.
  double squares = 0;
};

}  // namespace quern::cpu
