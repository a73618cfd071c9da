#include "plugins/cuda/copy/strided_copy.h"

#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/common/launch.cuh"

namespace quern::cuda {
namespace {

template <typename Word>
struct CopyWord {
  __device__ void operator()(int index) const {
    *reinterpret_cast<Word*>(to + int64_t{walk.Offset(0, index)} * element_bytes) =
        *reinterpret_cast<const Word*>(from + int64_t{walk.Offset(1, index)} * element_bytes);
  }

  const char* from;
  char* to;
  Walk<2> walk;
  int element_bytes;
};

}  // namespace

StridedCopy::StridedCopy(const Dims& shape, const Dims& from_strides, const Dims& to_strides,
                         int64_t element_bytes, int64_t alignment)
    : loop_(shape, std::vector<Dims>{to_strides, from_strides}), element_bytes_(element_bytes) {
  const auto fits = [&](int64_t lanes) {
    return lanes * element_bytes <= std::min<int64_t>(alignment, sizeof(uint4)) &&
           HasWholePacks(loop_, 0, lanes) && HasWholePacks(loop_, 1, lanes);
  };
  while (fits(2 * int64_t{lanes_})) lanes_ *= 2;
}

template <typename Word>
void StridedCopy::LaunchWith(const Call& call, const void* from, void* to) const {
  LaunchForEach(call, loop_.elements() / lanes_,
                CopyWord<Word>{static_cast<const char*>(from), static_cast<char*>(to),
                               Walk<2>(loop_, lanes_), static_cast<int>(element_bytes_)});
}

void StridedCopy::operator()(const Call& call, const void* from, void* to) const {
  switch (lanes_ * element_bytes_) {
    case 1:
      return LaunchWith<uint8_t>(call, from, to);
    case 2:
      return LaunchWith<uint16_t>(call, from, to);
    case 4:
      return LaunchWith<uint32_t>(call, from, to);
    case 8:
      return LaunchWith<uint64_t>(call, from, to);
    default:
      return LaunchWith<uint4>(call, from, to);
  }
}

void Copy(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Copy", {}) == nullptr) return;
  const sdk::Tensor &from = problem.tensors[0], &to = problem.output();
  const StridedCopy copy(to.shape, from.strides, to.strides, sdk::ElementBytes(to.data_type),
                         std::min(from.alignment, to.alignment));
  AddCandidate(candidates, "strided",
               [copy](const Call& call) { copy(call, call.tensor(0), call.tensor(1)); });
}

}  // namespace quern::cuda
