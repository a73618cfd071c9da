#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/ir/tensor.h"
#include "graph/serialization/graph_file.h"

namespace quern {

// Gives the next part of a stream, of at least one byte and at most `most`. The part is valid until
// the next call.
using NextBytes = std::function<absl::StatusOr<std::string_view>(int64_t most)>;

// Takes the large tensors out of a graph's file as it streams past, so that the file is never in
// memory as a whole. A short token takes the place of each.
class WeightSieve {
 public:
  // Smaller tensors stay in the file.
  static constexpr int64_t kMinBytes = 64 << 10;

  struct Outlets {
    // Takes exactly `bytes` from the stream.
    std::function<absl::StatusOr<Tensor::Bytes>(int64_t bytes, const NextBytes&)> weights;
    // Is told of each piece that stays in the file, before it is read, and may refuse it.
    std::function<absl::Status(int64_t bytes)> rest;
  };
  explicit WeightSieve(Outlets outlets);

  // Returns the rest of the file.
  absl::StatusOr<std::string> Sift(GraphFormat format, int64_t file_bytes, const NextBytes& next);
  // For GraphSource::inline_data.
  Tensor::Bytes Restore(std::string field) const;

 private:
  struct Schema;
  class Stream;

  absl::Status SiftMessage(const Schema& schema, int64_t end, int depth, Stream& stream,
                           std::string& rest);

  const Outlets outlets_;
  // Random, so that no file can hold it by chance or by design.
  std::string token_prefix_;
  std::vector<Tensor::Bytes> weights_;
};

}  // namespace quern
