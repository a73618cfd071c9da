#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/common/launch.cuh"
#include "plugins/cuda/common/stray_index.h"
#include "plugins/sdk/gathering.h"

namespace quern::cuda {
namespace {

template <typename Word>
struct GatherElement {
  __device__ void operator()(int element) const {
    const int at = walk.Offset(2, element);
    const int64_t given = has_wide_indices ? static_cast<const int64_t*>(indices)[at]
                                           : static_cast<const int32_t*>(indices)[at];
    int64_t index = given < 0 ? given + extent : given;
    if (index < 0 || index >= extent) {
      *stray = {given, extent};
      index = 0;
    }
    output[walk.Offset(0, element)] = data[walk.Offset(1, element) + index * stride];
  }

  const Word* data;
  const void* indices;
  Word* output;
  StrayIndex::Note* stray;
  Walk<3> walk;
  int64_t extent, stride;
  bool has_wide_indices;
};

template <typename Word>
void LaunchGather(const Call& call, const sdk::Gathering& g) {
  LaunchForEach(call, g.elements.elements(),
                GatherElement<Word>{call.tensor<Word>(0), call.tensor(1), call.tensor<Word>(2),
                                    StrayIndex::NoteOf(StreamOf(call)), Walk<3>(g.elements),
                                    g.extent, g.stride, g.has_wide_indices});
}

}  // namespace

void Gather(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Gathering> parsed = sdk::Gathering::Parse(problem);
  if (!parsed || parsed->extent == 0) return;
  const auto launch = parsed->element_bytes == 1   ? LaunchGather<uint8_t>
                      : parsed->element_bytes == 2 ? LaunchGather<uint16_t>
                      : parsed->element_bytes == 4 ? LaunchGather<uint32_t>
                                                   : LaunchGather<uint64_t>;
  AddCandidate(candidates, "elements",
               [launch, g = *parsed](const Call& call) { launch(call, g); });
}

}  // namespace quern::cuda
