// What a file holds, whichever version its container has.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/tensor.h"
#include "graph/mge/format_generated.h"

namespace quern::mge {

struct StoredTensor {
  std::string name;
  TensorType type;
  // An input has none.
  std::optional<Tensor> data;
};

// The file's number for one output of one operator.
using ValueNumber = uint32_t;

struct Operation {
  // As version 1 registers it, such as "ConvolutionV2".
  std::string type;
  // Never empty.
  std::string name;
  format::Parameters parameters_tag = format::Parameters::NONE;
  // A verified table of the kind that the tag gives, or null.
  const void* parameters = nullptr;
  std::vector<ValueNumber> inputs, outputs;
  // One for each output, which may be empty.
  std::vector<std::string> output_names;
  // Present where the inputs do not decide it.
  std::optional<DataType> output_type;
  std::vector<StoredTensor> tensors;
};

struct Network {
  // Of MegEngine. 101300 is 1.13.0.
  uint32_t release = 0;
  // In dependency order, if the file is sound.
  std::vector<Operation> operations;
  std::vector<ValueNumber> outputs;
  // Holds the parameters of version 1, whose FlatBuffer is not aligned within the file.
  std::unique_ptr<const std::string> aligned_copy;
};

// Takes any bytes. The network borrows from them, and has only operators that can be lowered.
absl::StatusOr<Network> ReadNetwork(std::string_view file, size_t max_operations);

// A list that the file leaves out is empty.
template <typename T>
auto Items(const flatbuffers::Vector<T>* list) {
  std::vector<typename flatbuffers::Vector<T>::return_type> items(flatbuffers::VectorLength(list));
  for (flatbuffers::uoffset_t i = 0; i < items.size(); ++i) items[i] = list->Get(i);
  return items;
}

absl::StatusOr<DataType> TypeOfKind(int kind);
absl::StatusOr<DataType> ReadType(const format::DType* stored);

}  // namespace quern::mge
