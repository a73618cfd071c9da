#include "plugins/cuda/convolution/arranged_filter.h"

#include <format>

namespace quern::cuda {

ArrangedFilter::ArrangedFilter(const Problem& problem, const sdk::Convolution& c, Order order)
    : index_(c.filter_index), constant_(problem.tensors[index_].constant) {
  const sdk::Tensor& tensor = problem.tensors[index_];
  const sdk::Image& f = c.filter;
  const int64_t element_bytes = sdk::ElementBytes(tensor.data_type), sign = c.flipped ? -1 : 1;
  const Dims shape = {c.per_sample ? c.input.batch : 1, f.batch, f.height, f.width, f.channels};
  const Dims from = {c.filter_sample_stride, f.batch_stride, sign * f.row_stride,
                     sign * f.pixel_stride, f.channel_stride};
  const int64_t row = f.width * f.channels, slice = f.height * row;
  const Dims to = order == Order::kChannelsLast ? Dims{f.batch * slice, slice, row, f.channels, 1}
                  : order == Order::kChannelsFirst ? Dims{0, slice, f.width, 1, f.height * f.width}
                                                   : Dims{0, 1, f.width * f.batch, f.batch, 0};
  first_byte_ = c.TapOffset(0, 0) * element_bytes;
  bytes_ = RoundUp(shape[0] * f.batch * slice * element_bytes, QUERN_ALIGNMENT);
  packing_ = std::format("filter {} {} {}", static_cast<int>(order), c.flipped, c.per_sample);

  bool arranged = tensor.alignment >= 16;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    arranged = arranged && (shape[axis] == 1 || from[axis] == to[axis]);
  if (!arranged) copy_.emplace(shape, from, to, element_bytes, element_bytes);
}

void ArrangedFilter::Declare(Candidate& candidate) const {
  candidate.workspace_bytes += workspace_bytes();
  DeclarePacking(candidate);
}

void ArrangedFilter::DeclarePacking(Candidate& candidate) const {
  if (!copy_ || !constant_) return;
  candidate.packed_bytes = bytes_;
  candidate.packed_inputs = uint64_t{1} << index_;
  candidate.packing = packing_;
}

void ArrangedFilter::CopyTo(const Call& call, void* target) const {
  (*copy_)(call, call.tensor<char>(index_) + first_byte_, target);
}

Launches ArrangedFilter::Packer() const {
  return [self = *this](const Call& call) { self.CopyTo(call, call.packed()); };
}

const void* ArrangedFilter::Get(const Call& call) const {
  if (!copy_) return call.tensor<void>(index_);
  if (constant_) return call.packed();
  CopyTo(call, call.workspace());
  return call.workspace();
}

}  // namespace quern::cuda
