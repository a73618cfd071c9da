// Decision trees as ONNX describes them, and their translation to the tables of the IR.
#pragma once

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

struct Forest {
  // An index into `leaves` or into `questions`.
  struct Link {
    bool is_leaf;
    int64_t index;
  };
  // Numbered as TreeEnsemble's attribute is.
  enum class Relation { kAtMost, kLess, kAtLeast, kGreater, kEqual, kUnequal, kMember };
  struct Question {
    int64_t feature;
    Relation relation;
    // Only kMember may have more or fewer than one.
    Floats values;
    bool nan_is_true;
    Link if_true, if_false;
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  std::vector<Link> roots;
  std::vector<Question> questions;
  std::vector<std::vector<Vote>> leaves;
  int64_t targets = 0;
};

// Each row's votes for each target, combined by SUM, MIN or MAX. The rows are float32 or float64.
// It checks every index in the forest, and that it has no cycle.
Expression CountVotes(OnnxNode& node, Expression rows, const Forest& forest,
                      const std::string& mode);

}  // namespace quern::onnx_import
