#pragma once

#include "plugins/cuda/common/status.h"

namespace quern::cuda {

// Where a stream's kernels note an index that is out of range. It lies in pinned memory, so the
// host reads it after a wait that it would make anyway, and a replay needs no further copy.
class StrayIndex {
 public:
  struct Note {
    int64_t index;
    // 0 unless an index has strayed.
    int64_t extent;
  };

  // For a stream that one of these has been made for.
  static Note* NoteOf(cudaStream_t stream);

  explicit StrayIndex(cudaStream_t stream);
  StrayIndex(const StrayIndex&) = delete;
  StrayIndex& operator=(const StrayIndex&) = delete;
  ~StrayIndex();

  // Throws QUERN_INVALID_ARGUMENT if there is a note, and clears it.
  void Report();

 private:
  cudaStream_t stream_;
  Note* note_ = nullptr;
};

}  // namespace quern::cuda
