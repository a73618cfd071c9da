#include "plugins/cpu/elemwise/chunks.h"

#include <algorithm>
#include <span>
#include <utility>

#include "plugins/cpu/common/bytes.h"

namespace quern::cpu {

void ForEachChunk(const ElemwiseBlock& block, std::array<int64_t, 4> input_bytes,
                  void (*map)(const Chunk&)) {
  // An input that repeats one value is read from this many copies of it.
  constexpr int64_t kCopies = 512;
  const auto arity = static_cast<size_t>(std::ranges::find(input_bytes, 0) - input_bytes.begin());
  const auto inputs = std::span(block.inputs).first(arity);
  int64_t rows = block.rows, count = block.count;
  const auto is_seamless = [&](const Rows& operand) {
    return operand.row_bytes == count * operand.element_bytes;
  };
  if (is_seamless(block.output) && std::ranges::all_of(inputs, is_seamless))
    count *= std::exchange(rows, 1);
  const int64_t width =
      std::ranges::count(inputs, 0, &Rows::element_bytes) == 0 ? count : std::min(count, kCopies);
  alignas(64) std::byte copies[4][kCopies * sizeof(uint64_t)];
  Chunk chunk{.parameters = block.parameters};
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < arity; ++i) {
      if (inputs[i].element_bytes == 0 && (row == 0 || inputs[i].row_bytes != 0))
        FillElements(copies[i], inputs[i].At(row, 0).data, input_bytes[i], width);
    }
    for (int64_t column = 0; column < count; column += width) {
      for (size_t i = 0; i < arity; ++i)
        chunk.inputs[i] = inputs[i].element_bytes == 0 ? copies[i] : inputs[i].At(row, column).data;
      chunk.output = block.output.At(row, column).data;
      chunk.count = std::min(width, count - column);
      map(chunk);
    }
  }
}

}  // namespace quern::cpu
