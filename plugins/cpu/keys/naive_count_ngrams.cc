#include <atomic>

#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/keys/find_key.h"

namespace quern::cpu {
namespace {

class CountNgramsKernel : public sdk::Kernel {
 public:
  explicit CountNgramsKernel(const Problem& problem)
      : rows_(problem.tensors[kRows].shape[0]),
        length_(problem.tensors[kRows].shape[1]),
        nodes_(problem.tensors[kTokens].shape[0]),
        columns_(problem.output().shape[1]),
        skips_(problem.operations[0].Int("skips")),
        adds_(problem.operations[0].Text("mode") == "ADD") {}

  void Run(const Call& call) const override {
    std::atomic<bool> is_sound = nodes_ > 0;
    call.ParallelFor(is_sound ? rows_ : 0, [&](int64_t row, int64_t) {
      if (!CountRow(call, row)) is_sound = false;
    });
    if (!is_sound) throw sdk::Error(QUERN_INVALID_ARGUMENT, "an index in the trie is out of range");
  }

 private:
  enum Operand { kRows, kTokens, kLinks, kWeights, kCounts };
  struct Links {
    int64_t first_child, children, column;
  };

  // Returns whether all the links that it met were in range.
  bool CountRow(const Call& call, int64_t row) const {
    const int64_t *text = call.tensor<int64_t>(kRows) + row * length_,
                  *tokens = call.tensor<int64_t>(kTokens);
    const Links* links = call.tensor<Links>(kLinks);
    const float* weights = call.tensor(kWeights);
    float* counts = call.tensor(kCounts) + row * columns_;
    std::fill_n(counts, columns_, 0.0F);
    bool is_sound = true;
    // Counts the n-gram that the token completes. Returns its node, or -1 if there is none.
    const auto follow = [&](int64_t from, int64_t token) -> int64_t {
      const Links& own = links[from];
      is_sound &=
          own.first_child >= 0 && own.children >= 0 && own.children <= nodes_ - own.first_child;
      if (!is_sound) return -1;
      const int64_t child = FindKey(tokens + own.first_child, own.children, token);
      if (child == own.children) return -1;
      const int64_t to = own.first_child + child, column = links[to].column;
      is_sound &= column < columns_;
      if (is_sound && column >= 0) counts[column] = (adds_ ? counts[column] : 0) + weights[to];
      return to;
    };
    for (int64_t start = 0; start < length_; ++start) {
      const int64_t first = follow(0, text[start]);
      if (first < 0 || links[first].children == 0) continue;
      for (int64_t step = 1; step - 1 <= skips_ && start + step < length_; ++step) {
        for (int64_t at = start + step, node = first; at < length_ && node >= 0; at += step)
          node = follow(node, text[at]);
      }
    }
    return is_sound;
  }

  const int64_t rows_, length_, nodes_, columns_, skips_;
  const bool adds_;
};

}  // namespace

void NaiveCountNgrams(const Problem& problem, Candidates& candidates) {
  if (problem.Single("CountNgrams", {"columns", "mode", "skips"}) != nullptr)
    AddDenseNaive<CountNgramsKernel>(problem, candidates);
}

}  // namespace quern::cpu
