#pragma once

#include <string>
#include <vector>

#include "graph/ir/problem.h"
#include "server/engine/host_tensor.h"

namespace quern {

// The relative error that rounding alone may cause in a right answer to the problem.
double RoundingTolerance(const Problem& problem, bool reduced_precision);

// The elements in which one device's answer differs from another's by more than rounding explains.
//
// A small error inside a step can grow: Floor turns it into 1, and a division near zero into
// anything. So an element is excused if the expected answer itself moves that much when the inputs
// move by the tolerance.
class Discrepancies {
 public:
  // The two have the same layout, and `expected` may have a wider type.
  Discrepancies(const HostTensor& expected, const HostTensor& actual, double tolerance);

  // Takes what is expected for inputs that have been moved.
  void Excuse(const HostTensor& moved);

  bool empty() const { return elements_.empty(); }
  // Of the first.
  std::string ToString() const;

 private:
  struct Element {
    int64_t index, offset;
    double expected, actual, allowed;
  };

  // As the answer's type would hold it, so that both overflow alike.
  double Expected(const HostTensor& tensor, int64_t offset) const;

  const DataType type_;
  std::vector<Element> elements_;
};

}  // namespace quern
