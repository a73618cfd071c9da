// Copies whole rows where both sides have them, and otherwise transposes in cache-sized blocks.
#include <cstring>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/copy/transpose.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

using Axis = sdk::StridedLoop::Axis;

template <typename Element>
class RowCopy : public sdk::Kernel {
 public:
  explicit RowCopy(sdk::StridedLoop loop) : loop_(std::move(loop)) {}

  void Run(const Call& call) const override {
    const int64_t to_step = loop_.row().strides[0], from_step = loop_.row().strides[1];
    loop_.ParallelRows(call, [&](const sdk::StridedLoop::Offsets& at, int64_t count) {
      Element* to = call.tensor<Element>(1) + at[0];
      const Element* from = call.tensor<Element>(0) + at[1];
      if (to_step == 1 && from_step == 1) {
        std::memmove(to, from, count * sizeof(Element));
      } else {
        for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
      }
    });
  }

 private:
  const sdk::StridedLoop loop_;
};

class Transposition : public sdk::Kernel {
 public:
  // The input is contiguous along axis `across` of the loop.
  Transposition(const sdk::StridedLoop& loop, size_t across)
      : along_(loop.row()), across_(loop.axes()[across]), planes_(loop.Without({0, across})) {}

  void Run(const Call& call) const override {
    constexpr int64_t kBlock = 64;
    const int64_t rows = CeilDiv(along_.extent, kBlock), columns = CeilDiv(across_.extent, kBlock);
    call.ParallelFor(planes_.elements() * rows * columns, [&](int64_t task, int64_t) {
      const sdk::StridedLoop::Offsets at = planes_.OffsetsOf(task / (rows * columns));
      const int64_t row = task % rows * kBlock, column = task / rows % columns * kBlock;
      Transpose(call.tensor(0) + at[1] + row * along_.strides[1] + column, along_.strides[1],
                std::min(kBlock, along_.extent - row), std::min(kBlock, across_.extent - column),
                call.tensor(1) + at[0] + column * across_.strides[0] + row, across_.strides[0]);
    });
  }

 private:
  const Axis along_, across_;
  const sdk::StridedLoop planes_;
};

std::unique_ptr<sdk::Kernel> CreateKernel(const sdk::StridedLoop& loop, int64_t element_bytes) {
  const auto across = std::ranges::find(loop.axes(), 1, [](const Axis& a) { return a.strides[1]; });
  if (element_bytes == 4 && loop.row().strides[0] == 1 && across != loop.axes().begin() &&
      across != loop.axes().end()) {
    return std::make_unique<Transposition>(loop, across - loop.axes().begin());
  }
  if (element_bytes == 1) return std::make_unique<RowCopy<uint8_t>>(loop);
  if (element_bytes == 2) return std::make_unique<RowCopy<uint16_t>>(loop);
  if (element_bytes == 4) return std::make_unique<RowCopy<uint32_t>>(loop);
  return std::make_unique<RowCopy<uint64_t>>(loop);
}

}  // namespace

void BlockedCopy(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Copy", {}) == nullptr) return;
  candidates.push_back({.name = "blocked", .create = [problem] {
                          return CreateKernel(sdk::StridedLoop::OverOutputAndInputs(problem),
                                              sdk::ElementBytes(problem.output().data_type));
                        }});
}

}  // namespace quern::cpu
