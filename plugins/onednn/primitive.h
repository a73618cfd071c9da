// Runs a oneDNN primitive as a kernel, on the host's threads and in the host's memory.
#pragma once

#include <functional>
#include <string>

#include "oneapi/dnnl/dnnl.hpp"
#include "plugins/sdk/algorithm.h"
#include "plugins/sdk/epilogue.h"

namespace quern::onednn {

using Description = dnnl::memory::desc;

const dnnl::engine& Engine();
// oneDNN plans for the thread count that was last set on the calling thread.
void PlanFor(int pieces);
inline bool IsReference(const dnnl::primitive_desc& description) {
  return std::string_view(description.impl_info_str()).starts_with("ref");
}
inline constexpr char kOnlyReference[] = "oneDNN has only its reference implementation";
// Equal for two reorderings of one tensor whose results are.
std::string PackingName(std::string name, const Description& plain, const Description& packed);
// Axes of extent 1 get the strides by which oneDNN recognizes its own layouts.
Description Describe(const sdk::Dims& shape, const sdk::Dims& strides, bool channels_last);
Description AnyLayout(const sdk::Dims& shape);

struct Primitive {
  std::string name;
  QuernCategory category;
  // Why the problem's strides will not do, if so.
  std::string objection;
  // May throw dnnl::error.
  std::function<dnnl::primitive_desc(const dnnl::primitive_attr&)> describe;

  int64_t source, weights;
  // As the problem has them. They are reordered to what the primitive asks for.
  Description weights_description;
  sdk::Epilogue epilogue;
  Description addend_description;
  // oneDNN cuts its work into one fixed piece for each thread that it is told of.
  int64_t min_pieces = 1;
  // How many multiplications it takes.
  double products;
};

void AddCandidate(const sdk::Problem& problem, const Primitive& primitive,
                  sdk::Candidates& candidates);

void ByteProducts(const sdk::Problem&, sdk::Candidates&);
void Convolution(const sdk::Problem&, sdk::Candidates&);
void Deconvolution(const sdk::Problem&, sdk::Candidates&);
void MatMul(const sdk::Problem&, sdk::Candidates&);

}  // namespace quern::onednn
