#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace quern::client {

// As the Open Inference Protocol carries it.
struct Tensor {
  static Tensor FromFloats(std::string name, std::vector<int64_t> shape,
                           std::span<const float> values) {
    return {std::move(name), "FP32", std::move(shape),
            std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes())};
  }

  // T must be the element type.
  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T)};
  }

  std::string name;
  // "FP32", "INT64", "BOOL" and so on.
  std::string datatype;
  std::vector<int64_t> shape;
  // Row-major and little-endian.
  std::string data;
};

}  // namespace quern::client
