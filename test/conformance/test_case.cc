#include "test/conformance/test_case.h"

#include <algorithm>
#include <deque>

#include "graph/ops/standard_operators.h"
#include "test/conformance/hazards.h"

namespace quern::conformance {
namespace {

// Results get their numbers only once all the inputs are known. Until then they count from here.
constexpr uint32_t kFirstResult = 1000;

}  // namespace

Problem::Operand TestCase::Arrange(const TensorType& type, Arrangement arrangement) {
  const Dims& shape = type.shape;
  const bool sliced =
      arrangement == Arrangement::kChannelsLastSlice || arrangement == Arrangement::kRowMajorSlice;
  const bool channels_last =
      arrangement == Arrangement::kChannelsLast || arrangement == Arrangement::kChannelsLastSlice;
  AxisOrder order = channels_last ? ChannelsLast(std::ssize(shape)) : RowMajor(std::ssize(shape));
  if (arrangement == Arrangement::kShuffled) std::ranges::shuffle(order, random_);
  if (arrangement == Arrangement::kTransposed) std::iter_swap(order.end() - 2, order.end() - 1);
  Dims outer = shape;
  for (int64_t& extent : outer) extent += sliced ? Between(0, 3) : 0;
  // A slice may start anywhere.
  const bool shifted = sliced && OneIn(3);
  return {.data_type = type.data_type,
          .layout = {shape, Layout::Dense(outer, order).strides()},
          .alignment = shifted ? ElementBytes(type.data_type) : Problem::kFullAlignment};
}

bool TestCase::Add(std::string_view op, std::vector<Input> inputs, Attributes attributes) {
  if (!results_.empty()) inputs.insert(inputs.begin(), {.result_of = last_operation()});
  return AddAside(op, std::move(inputs), std::move(attributes));
}

bool TestCase::AddAside(std::string_view op, std::vector<Input> inputs, Attributes attributes) {
  for (Input& input : inputs) {
    if (input.type == DataType::kFloat32 && !input.always_float32) input.type = float_type_;
  }
  static const OperatorRegistry registry = StandardOperators();
  Problem::Operation operation{.op = registry.Find(op), .outputs = {0}};
  operation.attributes = CompleteAttributes(*operation.op, std::move(attributes)).value();
  DropExpansionAttributes(*operation.op, operation.attributes);
  std::deque<Value> values;
  for (const Input& input : inputs) {
    values.push_back(
        {.type = input.result_of ? results_[*input.result_of] : TensorType{input.type, input.shape},
         .constant = input.known});
  }
  std::vector<const Value*> pointers;
  pointers.reserve(values.size());
  for (const Value& value : values) pointers.push_back(&value);
  const absl::StatusOr<TensorType> type = operation.op->infer({operation.attributes, pointers});
  if (!type.ok() || type->elements() == 0) return false;
  results_.push_back(*type);

  for (const Input& input : inputs) {
    if (input.result_of) operation.inputs.push_back(kFirstResult + *input.result_of);
    if (input.known || input.result_of) continue;
    operation.inputs.push_back(problem_.input_count++);
    problem_.tensors.push_back(Arrange({input.type, input.shape}, input.arrangement));
    problem_.tensors.back().constant = input.constant;
    Array& array = inputs_.emplace_back(input.shape);
    array.type = input.type;
    std::uniform_real_distribution<double> uniform(input.low, input.high);
    for (size_t i = 0; i < array.values.size(); ++i) array.Set(i, uniform(random_));
  }
  problem_.operations.push_back(std::move(operation));
  return true;
}

void TestCase::Plant(size_t input, double value) {
  std::vector<double>& values = inputs_[input].values;
  if (!values.empty())
    values[random_() % values.size()] = Representable(problem_.tensors[input].data_type, value);
}

bool TestCase::PlantHazard() {
  const Problem::Operation& first = problem_.operations[0];
  // The other operators' later inputs are weights and the like, which are taken to be ordinary.
  const bool any_input = first.op->name == "Elemwise" || first.op->name == "MatMul";
  Array& array = inputs_[first.inputs[any_input ? random_() % first.inputs.size() : 0]];
  if (!IsFloat(array.type) || array.values.empty()) return false;
  hazard_ = conformance::PlantHazard(array, problem_.operations.size() == 1, random_);
  return true;
}

void TestCase::Finish(Arrangement output) {
  problem_.tensors.push_back(Arrange(results_.back(), output));
  std::vector<Problem::Operation>& operations = problem_.operations;
  for (size_t i = 0; i < operations.size(); ++i) {
    for (uint32_t& input : operations[i].inputs) {
      if (input >= kFirstResult) input = operations[input - kFirstResult].outputs[0];
    }
    operations[i].outputs[0] =
        i == last_operation() ? problem_.input_count : problem_.tensors.size();
    if (i != last_operation())
      problem_.tensors.push_back({results_[i].data_type, Layout::Dense(results_[i].shape)});
  }
}

}  // namespace quern::conformance
