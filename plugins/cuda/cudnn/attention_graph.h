#pragma once

#include <array>
#include <optional>

#include "plugins/cuda/cudnn/descriptor.h"
#include "plugins/sdk/attention.h"

namespace quern::cuda {

// An attention as cuDNN is given it. It takes no mask.
struct AttentionGraph {
  enum Id : int64_t { kQueries = 1, kKeys, kValues, kOutput, kScale };
  // As [batch, heads, rows, columns].
  struct Tensor {
    auto operator<=>(const Tensor&) const = default;

    std::array<int64_t, 4> shape, strides;
  };

  // Empty unless rows are contiguous and aligned, and the matrices lie along two axes at most.
  static std::optional<AttentionGraph> Of(const sdk::Attention& attention);

  std::vector<Descriptor> Operations() const;

  auto operator<=>(const AttentionGraph&) const = default;

  QuernDataType type;
  Tensor queries, keys, values, output;
};

}  // namespace quern::cuda
