// A QuernProblem as values that a kernel can keep.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plugins/abi/plugin.h"

namespace quern::sdk {

using Dims = std::vector<int64_t>;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }
int64_t ElementBytes(QuernDataType type);

struct Tensor {
  QuernDataType data_type;
  bool constant;
  Dims shape;
  Dims strides;
  float scale = 0;
  int32_t zero_point = 0;
  int64_t alignment = 1;

  bool quantized() const { return scale != 0; }
  bool is_float() const {
    return data_type == QUERN_FLOAT32 || data_type == QUERN_FLOAT64 || data_type == QUERN_FLOAT16 ||
           data_type == QUERN_BFLOAT16;
  }
  int64_t rank() const { return std::ssize(shape); }
  int64_t elements() const;
  bool IsContiguousAlong(int64_t axis) const { return shape[axis] == 1 || strides[axis] == 1; }
  bool IsRowMajor() const;
  // The same tensor with leading axes added and broadcast axes given stride 0.
  Tensor BroadcastTo(const Dims& target) const;
};

struct Operation {
  std::string name;
  uint32_t version;
  std::map<std::string, std::variant<Dims, std::vector<double>, std::string>, std::less<>>
      attributes;
  std::vector<uint32_t> inputs;
  std::vector<uint32_t> outputs;

  using Names = std::initializer_list<std::string_view>;
  // True only for version 1 with no other attributes, since an unknown one cannot be ignored. The
  // host leaves out an optional one that has its default.
  bool Is(std::string_view op, Names required, Names optional = {}) const;

  const Dims& Ints(const std::string& key) const { return std::get<Dims>(attributes.at(key)); }
  int64_t Int(const std::string& key) const { return Ints(key).at(0); }
  const std::vector<double>& Floats(const std::string& key) const {
    return std::get<std::vector<double>>(attributes.at(key));
  }
  const std::string& Text(const std::string& key) const {
    return std::get<std::string>(attributes.at(key));
  }
};

struct Problem {
  explicit Problem(const QuernProblem& problem);

  // The operation, if the problem is this one alone. Otherwise null.
  const Operation* Single(std::string_view op, Operation::Names required,
                          Operation::Names optional = {}) const;
  const Tensor& output() const { return tensors[input_count]; }
  bool IsAll(QuernDataType type) const;

  std::vector<Operation> operations;
  std::vector<Tensor> tensors;
  size_t input_count;
  int64_t workers;
};

}  // namespace quern::sdk
