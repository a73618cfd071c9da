#pragma once

#include <string>

#include "client/tensor.h"

namespace quern::cli {

// One line with the name, the type and the first few elements.
std::string Summarize(const client::Tensor& tensor);

}  // namespace quern::cli
