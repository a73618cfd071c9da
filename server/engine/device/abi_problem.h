#pragma once

#include <vector>

#include "graph/ir/problem.h"
#include "graph/ir/side.h"
#include "plugins/abi/plugin.h"

namespace quern {

// The ABI wants arrays of pointers. Moving this keeps them valid.
template <typename T>
struct AbiList {
  const T* const* Seal() {
    pointers.reserve(items.size());
    for (const T& item : items) pointers.push_back(&item);
    return pointers.data();
  }
  std::vector<T> items;
  std::vector<const T*> pointers;
};

// These two point into their arguments. The first leaves out what `op` does not show to plugins.
// The tensor has no strides yet.
AbiList<QuernAttribute> ToAbi(const Attributes& attributes, const Operator* op = nullptr);
QuernTensor ToAbi(DataType type, const Dims& shape, bool constant);

// A Problem in the plugin ABI's structs. It points into the Problem, which must outlive it.
class AbiProblem {
 public:
  AbiProblem(const Problem& problem, Side side, int threads);
  AbiProblem(const AbiProblem&) = delete;
  AbiProblem& operator=(const AbiProblem&) = delete;

  const QuernProblem* get() const { return &problem_; }

 private:
  AbiList<QuernTensor> tensors_;
  std::vector<AbiList<QuernAttribute>> attributes_;
  AbiList<QuernOperator> operators_;
  QuernProblem problem_;
};

}  // namespace quern
