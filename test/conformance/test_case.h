#pragma once

#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "test/conformance/reference.h"

namespace quern::conformance {

// A problem with its inputs, drawn from a seed. Operations chain: each after the first takes the
// result so far as its first input.
class TestCase {
 public:
  enum class Arrangement {
    kRowMajor,
    kChannelsLast,
    // With gaps after each pixel, row and sample, as in a slice of a larger tensor.
    kChannelsLastSlice,
    kRowMajorSlice,
    // The axes in any order.
    kShuffled,
    // Row-major but for the last two axes.
    kTransposed,
  };
  struct Input {
    Dims shape;
    Arrangement arrangement = Arrangement::kRowMajor;
    bool constant = false;
    DataType type = DataType::kFloat32;
    double low = -1, high = 1;
    // If set, the input only decides the output's shape.
    std::optional<Tensor> known;
    bool always_float32 = false;
    // If set, the input is the result of the operation with this index, and the rest is ignored.
    std::optional<size_t> result_of;
  };

  // Inputs that ask for float32 get `float_type`.
  explicit TestCase(uint64_t seed, DataType float_type = DataType::kFloat32)
      : random_(seed), float_type_(float_type) {}

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

  // Returns false if the operator's own rule refuses these shapes.
  bool Add(std::string_view op, std::vector<Input> inputs, Attributes attributes = {});
  // The same for one that does not take the result so far.
  bool AddAside(std::string_view op, std::vector<Input> inputs, Attributes attributes = {});
  const Dims& result_shape() const { return results_.back().shape; }
  size_t last_operation() const { return results_.size() - 1; }
  // Sets one element of an input, for NaN and the like.
  void Plant(size_t input, double value);
  void Finish(Arrangement output);
  // After Finish. Returns false if the first operation has no floats to plant one in.
  bool PlantHazard();

  const Problem& problem() const { return problem_; }
  const std::vector<Array>& inputs() const { return inputs_; }
  // What PlantHazard planted, or empty.
  std::string_view hazard() const { return hazard_; }

 private:
  Problem::Operand Arrange(const TensorType& type, Arrangement arrangement);

  std::mt19937_64 random_;
  DataType float_type_;
  Problem problem_;
  std::vector<Array> inputs_;
  std::vector<TensorType> results_;
  std::string_view hazard_;
};

}  // namespace quern::conformance
