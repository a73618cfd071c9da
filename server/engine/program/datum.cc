#include "server/engine/program/datum.h"

#include <cstring>

namespace quern {

struct Datum::List {
  std::vector<Datum> elements;
  Reservation reservation;
};

Datum::Datum(Tensor constant)
    : type_(constant.type()), constant_(std::make_shared<const Tensor>(std::move(constant))) {
  data_ = constant_->bytes().data();
}

Datum::Datum(Output output)
    : type_(output.type), output_(std::make_shared<Output>(std::move(output))) {
  data_ = output_->bytes().data();
}

Datum Datum::State(std::shared_ptr<Output> kept) {
  Datum datum(kept->type, kept->bytes().data());
  datum.is_state_ = true;
  datum.output_ = std::move(kept);
  return datum;
}

absl::Status Datum::MakeRowMajor(MemoryBudget& memory) {
  if (growing() == nullptr) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(Output copy, output_->Copy(memory, "a copy of a state"));
  *this = Datum(std::move(copy));
  return absl::OkStatus();
}

absl::StatusOr<Datum> Datum::Sequence(std::vector<Datum> elements, MemoryBudget& memory) {
  // With its shapes, its owner and the slack of the list.
  constexpr int64_t kElementBytes = 512;
  Datum datum;
  datum.sequence_ = std::make_shared<List>(std::move(elements));
  ABSL_ASSIGN_OR_RETURN(datum.sequence_->reservation,
                        memory.Reserve(std::ssize(datum.elements()) * kElementBytes, "a sequence"));
  return datum;
}

absl::StatusOr<Datum> Datum::Filled(TensorType type, int value, MemoryBudget& memory) {
  // Zeros are empty strings, whether they are read as packed or as numbered.
  if (type.data_type == DataType::kString) value = 0;
  const TensorType scalar{type.data_type, {}};
  const Tensor element = IsFloat(type.data_type)
                             ? *Tensor::FromDoubles(scalar, {{static_cast<double>(value)}})
                             : *Tensor::FromInts(scalar, Dims{value});
  Output output{std::move(type)};
  ABSL_RETURN_IF_ERROR(output.Allocate(memory, "made-up data"));
  output.Zero();
  const size_t bytes = element.bytes().size();
  for (size_t i = 0; value != 0 && i < output.data.size(); i += bytes)
    std::memcpy(&output.data[i], element.bytes().data(), bytes);
  return Datum(std::move(output));
}

Datum Datum::Scalar(int64_t value) {
  return Datum(*Tensor::FromInts({DataType::kInt64, {}}, {&value, 1}));
}

Datum Datum::Scalar(bool value) {
  static constexpr bool kValues[] = {false, true};
  return {{DataType::kBool, {}}, &kValues[value ? 1 : 0]};
}

std::string Datum::ToString() const {
  return is_tensor() ? absl::StrCat(type_) : is_sequence() ? "a sequence" : "an empty optional";
}

absl::StatusOr<Output> Datum::TakeOutput(MemoryBudget& memory) && {
  const Datum self = std::move(*this);
  if (self.output_.use_count() == 1) return std::move(*self.output_);
  if (self.growing() != nullptr)
    return Output{.type = self.type_, .growing = self.output_->growing};
  Output copy{self.type_};
  ABSL_RETURN_IF_ERROR(copy.Allocate(memory, "an output"));
  std::ranges::copy(self.bytes(), copy.data.begin());
  return copy;
}

const std::vector<Datum>& Datum::elements() const { return sequence_->elements; }

std::vector<Datum> Datum::TakeElements() && {
  const std::shared_ptr<List> list = std::move(sequence_);
  if (list.use_count() == 1) return std::move(list->elements);
  return list->elements;
}

absl::StatusOr<Dims> Datum::Integers() const {
  if (!is_tensor()) return InvalidArgument("expected int32 or int64, got ", ToString());
  return Tensor::FromBytes(type_, std::string(bytes()))->ToInts();
}

absl::StatusOr<int64_t> Datum::Integer() const {
  if (!is_tensor() || type_.elements() != 1)
    return InvalidArgument("expected one integer, got ", ToString());
  ABSL_ASSIGN_OR_RETURN(const Dims list, Integers());
  return list[0];
}

absl::StatusOr<bool> Datum::Bool() const {
  if (is_tensor() && type_.data_type == DataType::kBool && type_.elements() == 1)
    return bytes()[0] != 0;
  return InvalidArgument("expected one bool as its condition, got ", ToString());
}

}  // namespace quern
