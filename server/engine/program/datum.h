#pragma once

#include <memory>
#include <vector>

#include "server/engine/plan.h"

namespace quern {

// A value on its way between the parts of a running program. Copies share the data.
class Datum {
 public:
  // An optional that holds nothing. One that holds something is just that thing.
  Datum() = default;
  // The data must outlive the run.
  Datum(TensorType type, const void* data) : type_(std::move(type)), data_(data) {}
  explicit Datum(Tensor constant);
  explicit Datum(Output output);
  // One that a sequence keeps. A stage may extend it, and never changes what it has.
  static Datum State(std::shared_ptr<Output> kept);
  // The memory that lists the elements counts too, so that a loop cannot grow one without bound.
  static absl::StatusOr<Datum> Sequence(std::vector<Datum> elements, MemoryBudget& memory);
  static absl::StatusOr<Datum> Filled(TensorType type, int value, MemoryBudget& memory);
  static Datum Scalar(int64_t value);
  static Datum Scalar(bool value);

  bool is_tensor() const { return data_ != nullptr; }
  bool is_sequence() const { return sequence_ != nullptr; }
  // "float32[1,3]", "a sequence" or "an empty optional".
  std::string ToString() const;

  // These are for a tensor.
  const TensorType& type() const { return type_; }
  const void* data() const { return output_ ? output_->bytes().data() : data_; }
  std::string_view bytes() const {
    return {static_cast<const char*>(data()), static_cast<size_t>(type_.bytes())};
  }
  // Null if the data is row-major.
  const GrowingTensor* growing() const { return output_ ? output_->growing.get() : nullptr; }
  bool may_grow() const { return is_state_ || growing() != nullptr; }
  absl::Status MakeRowMajor(MemoryBudget& memory);
  // It moves the data if nothing else has it, and otherwise copies it. A growing tensor is shared.
  absl::StatusOr<Output> TakeOutput(MemoryBudget& memory) &&;

  // These are for a sequence. The second likewise moves or copies the list.
  const std::vector<Datum>& elements() const;
  std::vector<Datum> TakeElements() &&;

  // Each fails unless the datum is such a tensor. The last two are for one of one element.
  absl::StatusOr<Dims> Integers() const;
  absl::StatusOr<int64_t> Integer() const;
  absl::StatusOr<bool> Bool() const;

 private:
  struct List;

  TensorType type_;
  const void* data_ = nullptr;
  bool is_state_ = false;
  // At most one of these is set.
  std::shared_ptr<Output> output_;
  std::shared_ptr<const Tensor> constant_;
  std::shared_ptr<List> sequence_;
};

}  // namespace quern
