#pragma once

#include "plugins/sdk/convolution.h"

namespace quern::cuda {

// Floats move four at a time where they can, since a thread that moves one cannot fill the bus.
inline constexpr int kPackLanes = 4;

inline bool IsAlignedForPacks(const sdk::Tensor& tensor) {
  return tensor.alignment >= kPackLanes * sdk::ElementBytes(tensor.data_type);
}

// Along its channels. `image` is a view of `tensor`.
inline bool HasWholePacks(const sdk::Image& image, const sdk::Tensor& tensor) {
  return IsAlignedForPacks(tensor) && image.channel_stride == 1 &&
         (image.channels | image.batch_stride | image.row_stride | image.pixel_stride) %
                 kPackLanes ==
             0;
}

}  // namespace quern::cuda
