// Copies whole rows where both sides have them, and otherwise transposes in cache-sized blocks.
#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/bytes.h"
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
        CopyBytes(to, from, count * sizeof(Element));
      } else if (to_step == 1 && from_step == 0) {
        FillElements(to, from, sizeof(Element), count);
      } else {
        for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
      }
    });
  }

 private:
  const sdk::StridedLoop loop_;
};

// For rows of a few elements, such as the margins of a padded image.
template <typename Element>
class StripCopy : public sdk::Kernel {
 public:
  explicit StripCopy(const sdk::StridedLoop& loop)
      : row_(loop.row()), row_starts_(loop.Without({0})) {}

  void Run(const Call& call) const override {
    constexpr int64_t kTaskRows = 1 << 11;
    const auto copy = [&](const sdk::StridedLoop::Offsets& at, int64_t rows) {
      const int64_t to_stride = row_starts_.row().strides[0],
                    from_stride = row_starts_.row().strides[1];
      for (int64_t i = 0; i < row_.extent; ++i) {
        Element* to = call.tensor<Element>(1) + at[0] + i * row_.strides[0];
        const Element* from = call.tensor<Element>(0) + at[1] + i * row_.strides[1];
        for (int64_t r = 0; r < rows; ++r) to[r * to_stride] = from[r * from_stride];
      }
    };
    row_starts_.ParallelRows(call, copy, kTaskRows);
  }

 private:
  const Axis row_;
  const sdk::StridedLoop row_starts_;
};

template <typename Element>
class Transposition : public sdk::Kernel {
 public:
  // The input is contiguous along axis `across` of the loop.
  Transposition(const sdk::StridedLoop& loop, size_t across)
      : along_(loop.row()), across_(loop.axes()[across]), planes_(loop.Without({0, across})) {}

  void Run(const Call& call) const override {
    // A block is square, unless the plane is narrower than that.
    constexpr int64_t kSide = 64, kElements = kSide * kSide;
    const int64_t height = kElements / std::min(kSide, across_.extent),
                  width = kElements / std::min(kSide, along_.extent);
    const int64_t rows = CeilDiv(along_.extent, height), columns = CeilDiv(across_.extent, width);
    call.ParallelFor(planes_.elements() * rows * columns, [&](int64_t task, int64_t) {
      const sdk::StridedLoop::Offsets at = planes_.OffsetsOf(task / (rows * columns));
      const int64_t row = task % rows * height, column = task / rows % columns * width;
      TransposeElements(
          sizeof(Element), call.tensor<Element>(0) + at[1] + row * along_.strides[1] + column,
          along_.strides[1], std::min(height, along_.extent - row),
          std::min(width, across_.extent - column),
          call.tensor<Element>(1) + at[0] + column * across_.strides[0] + row, across_.strides[0]);
    });
  }

 private:
  const Axis along_, across_;
  const sdk::StridedLoop planes_;
};

template <typename Element>
std::unique_ptr<sdk::Kernel> CreateCopy(const sdk::StridedLoop& loop) {
  const auto across = std::ranges::find(loop.axes(), 1, [](const Axis& a) { return a.strides[1]; });
  if (loop.row().strides[0] != 1 || loop.row().strides[1] == 0 || across == loop.axes().begin() ||
      across == loop.axes().end()) {
    constexpr int64_t kShortRow = 8;
    if (loop.row().extent <= kShortRow) return std::make_unique<StripCopy<Element>>(loop);
    return std::make_unique<RowCopy<Element>>(loop);
  }
  return std::make_unique<Transposition<Element>>(loop, across - loop.axes().begin());
}

std::unique_ptr<sdk::Kernel> CreateKernel(const sdk::StridedLoop& loop, int64_t element_bytes) {
  if (element_bytes == 1) return CreateCopy<uint8_t>(loop);
  if (element_bytes == 2) return CreateCopy<uint16_t>(loop);
  return element_bytes == 4 ? CreateCopy<uint32_t>(loop) : CreateCopy<uint64_t>(loop);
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
