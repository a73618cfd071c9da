#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quern::client {

// As the Open Inference Protocol carries it.
struct Tensor {
  static Tensor FromFloats(std::string name, std::vector<int64_t> shape,
                           std::span<const float> values) {
    return {std::move(name), "FP32", std::move(shape),
            std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes())};
  }
  static Tensor FromStrings(std::string name, std::vector<int64_t> shape,
                            std::span<const std::string> values) {
    Tensor tensor{std::move(name), "BYTES", std::move(shape)};
    for (const std::string& value : values) {
      const auto length = static_cast<uint32_t>(value.size());
      tensor.data.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(value);
    }
    return tensor;
  }

  // For BYTES. They point into `data`.
  std::vector<std::string_view> strings() const {
    std::vector<std::string_view> all;
    uint32_t length = 0;
    for (std::string_view rest = data; rest.size() >= sizeof(length);) {
      std::memcpy(&length, rest.data(), sizeof(length));
      rest.remove_prefix(sizeof(length) +
                         all.emplace_back(rest.substr(sizeof(length), length)).size());
    }
    return all;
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
  // Row-major and little-endian. Of BYTES, each element has its length in four bytes before it.
  std::string data;
};

}  // namespace quern::client
