#pragma once

#include <string>
#include <vector>

#include "client/tensor.h"

namespace quern::cli {

// One of the two is filled. A uint64 counts as a float, since an int64 cannot hold it.
struct Elements {
  std::vector<double> floats;
  std::vector<int64_t> ints;
};
// At most `limit` of them.
Elements Decode(const client::Tensor& tensor, size_t limit);

// One line with the name, the type and the first few elements.
std::string Summarize(const client::Tensor& tensor);

}  // namespace quern::cli
