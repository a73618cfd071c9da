#include "plugins/cuda/attention/attention.h"

#include "plugins/cuda/cudnn/cudnn.h"

namespace quern::cuda {

void CudnnAttention(Cudnn& cudnn, std::string_view wanted, const Problem& problem,
                    Candidates& candidates) {
  const std::optional<sdk::Attention> parsed = sdk::Attention::Parse(problem);
  if (!parsed || !IsAllFloat(problem)) return;
  // A decoder's cache has a new length at each token, and cuDNN would compile for each.
  constexpr int64_t kMostQueriesOfADecoder = 16;
  if (parsed->rows <= kMostQueriesOfADecoder)
    return AddUnusable(candidates, "cudnn", "takes too long to compile for so few queries");
  const std::optional<AttentionGraph> graph = AttentionGraph::Of(*parsed);
  if (!graph)
    return AddUnusable(candidates, "cudnn", "takes no mask, and needs contiguous and aligned rows");
  const auto run = [a = *parsed](const Call& call, const Cudnn::Offer::Execute& execute) {
    auto scale = static_cast<float>(a.scale);
    const int64_t ids[] = {AttentionGraph::kQueries, AttentionGraph::kKeys, AttentionGraph::kValues,
                           AttentionGraph::kOutput, AttentionGraph::kScale};
    void* const tensors[] = {call.tensor(0), call.tensor(1), call.tensor(2),
                             call.tensor(a.output_index), &scale};
    execute(ids, tensors);
    if (a.zeroes_nan) MendAttention(call, a);
  };
  const auto estimate = [&](const Engine::Traits&) {
    return LeastSeconds(problem, Operations(*parsed), kTensorCoreRate);
  };
  cudnn.AddCandidates({.task = *graph,
                       .prefix = "cudnn:",
                       .include_compiled_late = true,
                       .estimate = estimate,
                       .run = run},
                      wanted, candidates);
}

}  // namespace quern::cuda
