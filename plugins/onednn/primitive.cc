#include "plugins/onednn/primitive.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numeric>
#include <span>
#include <utility>

#include "oneapi/dnnl/dnnl_threadpool.hpp"
#include "plugins/sdk/subnormals.h"

namespace quern::onednn {
namespace {

constexpr auto kFloat = dnnl::memory::data_type::f32;

class HostThreads : public dnnl::threadpool_interop::threadpool_iface {
 public:
  HostThreads(const sdk::Call& call, int pieces) : call_(call), pieces_(pieces) {}

  int get_num_threads() const override { return pieces_; }
  bool get_in_parallel() const override { return in_task; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    // Nothing may be thrown through oneDNN, and its later steps come to no harm from floats that
    // were never written.
    call_.TryParallelFor(count, [&](int64_t index, int64_t) {
      const sdk::FlushSubnormals flush;
      const bool nested = std::exchange(in_task, true);
      task(static_cast<int>(index), count);
      in_task = nested;
    });
  }

 private:
  static inline thread_local bool in_task = false;
  const sdk::Call& call_;
  const int pieces_;
};

// A run can step aside or stop only between pieces. One of this size takes some 20 ms.
constexpr double kPieceProducts = 1e9;
// Each piece has scratch memory of its own.
constexpr double kMaxPieces = 256;

int Pieces(const sdk::Problem& problem, const Primitive& primitive) {
  const auto short_enough =
      static_cast<int64_t>(std::ceil(std::min(primitive.products / kPieceProducts, kMaxPieces)));
  const int64_t least = problem.workers == 1 ? 1 : primitive.min_pieces;
  return static_cast<int>(sdk::RoundUp(std::max(least, short_enough), problem.workers));
}

dnnl::primitive_attr Attributes(const Primitive& primitive) {
  dnnl::post_ops steps;
  if (primitive.epilogue.addend >= 0) {
    steps.append_binary(dnnl::algorithm::binary_add, primitive.addend_description);
  }
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(steps);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  return attributes;
}

class Kernel : public sdk::Kernel {
 public:
  Kernel(const sdk::Problem& problem, Primitive primitive, dnnl::primitive_desc description)
      : primitive_(std::move(primitive)),
        description_(std::move(description)),
        output_(problem.input_count),
        output_elements_(problem.output().elements()),
        pieces_(Pieces(problem, primitive_)),
        constant_weights_(problem.tensors[primitive_.weights].constant) {
    PlanFor(pieces_);
    compute_ = dnnl::primitive(description_);
    reorder_ = dnnl::reorder(dnnl::reorder::primitive_desc(Engine(), primitive_.weights_description,
                                                           Engine(), description_.weights_desc()));
  }

  void Pack(const sdk::Call& call) const override { Reorder(call, call.packed()); }

  void Run(const sdk::Call& call) const override {
    void* weights = call.packed();
    std::byte* scratch = call.workspace();
    if (!constant_weights_) {
      Reorder(call, weights = scratch);
      scratch += sdk::RoundUp(description_.weights_desc().get_size(), QUERN_ALIGNMENT);
    }
    Arguments arguments{
        {DNNL_ARG_SRC, {description_.src_desc(), Engine(), call.tensor(primitive_.source)}},
        {DNNL_ARG_WEIGHTS, {description_.weights_desc(), Engine(), weights}},
        {DNNL_ARG_DST, {description_.dst_desc(), Engine(), call.tensor(output_)}},
        {DNNL_ARG_SCRATCHPAD, {description_.scratchpad_desc(), Engine(), scratch}}};
    if (float* bias = call.tensor(primitive_.epilogue.bias)) {
      arguments[DNNL_ARG_BIAS] = {description_.weights_desc(1), Engine(), bias};
    }
    if (float* addend = call.tensor(primitive_.epilogue.addend)) {
      arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1] = {
          primitive_.addend_description, Engine(), addend};
    }
    Execute(call, compute_, arguments);
    if (!primitive_.epilogue.clamp.IsIdentity()) ClampOutput(call);
  }

 private:
  using Arguments = std::unordered_map<int, dnnl::memory>;

  void Reorder(const sdk::Call& call, void* to) const {
    Execute(call, reorder_,
            {{DNNL_ARG_FROM,
              {primitive_.weights_description, Engine(), call.tensor(primitive_.weights)}},
             {DNNL_ARG_TO, {description_.weights_desc(), Engine(), to}}});
  }

  // oneDNN's own ReLU and clip turn NaN into a bound. The output is dense.
  void ClampOutput(const sdk::Call& call) const {
    constexpr int64_t kTaskElements = 1 << 14;
    call.ParallelFor(sdk::CeilDiv(output_elements_, kTaskElements), [&](int64_t task, int64_t) {
      const int64_t first = task * kTaskElements;
      const std::span values(call.tensor(output_) + first,
                             std::min(kTaskElements, output_elements_ - first));
      std::ranges::transform(values, values.begin(), primitive_.epilogue.clamp);
    });
  }

  void Execute(const sdk::Call& call, const dnnl::primitive& primitive,
               const Arguments& arguments) const {
    PlanFor(pieces_);
    HostThreads threads(call, pieces_);
    // It does small jobs on this thread.
    const sdk::FlushSubnormals flush;
    primitive.execute(dnnl::threadpool_interop::make_stream(Engine(), &threads), arguments);
  }

  const Primitive primitive_;
  const dnnl::primitive_desc description_;
  const int64_t output_, output_elements_;
  const int pieces_;
  const bool constant_weights_;
  dnnl::primitive compute_, reorder_;
};

}  // namespace

const dnnl::engine& Engine() {
  // Never destroyed, because the library's own statics may go first.
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

void PlanFor(int pieces) { dnnl_threadpool_interop_set_max_concurrency(pieces); }

std::string PackingName(std::string name, const Description& plain, const Description& packed) {
  for (const auto& dims : {plain.get_strides(), packed.get_padded_dims(), packed.get_strides(),
                           packed.get_inner_blks(), packed.get_inner_idxs()}) {
    name += ';';
    for (int64_t value : dims) name += std::format("{},", value);
  }
  return name;
}

Description Describe(const sdk::Dims& shape, const sdk::Dims& strides, bool channels_last) {
  sdk::Dims inner_first(shape.size()), completed = strides;
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (channels_last) std::rotate(inner_first.begin(), inner_first.end() - 2, inner_first.end() - 1);
  int64_t span = 1;
  for (int64_t axis : inner_first) {
    if (shape[axis] == 1) completed[axis] = span;
    span = std::max(span, completed[axis] * shape[axis]);
  }
  return {shape, kFloat, completed, /*allow_empty=*/true};
}

Description AnyLayout(const sdk::Dims& shape) {
  return {shape, kFloat, dnnl::memory::format_tag::any};
}

void AddCandidate(const sdk::Problem& problem, const Primitive& primitive,
                  sdk::Candidates& candidates) {
  // Its blocking, and so its order of summation, follows the shape.
  sdk::Candidate& candidate = candidates.emplace_back(sdk::Candidate{
      .name = primitive.name,
      .category = primitive.category,
      .attributes = QUERN_ALGORITHM_REPRODUCIBLE | QUERN_ALGORITHM_USABLE_DEPENDS_ON_SHAPE |
                    QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH,
      .unusable_reason = primitive.objection});
  std::string& objection = candidate.unusable_reason;
  for (const sdk::Tensor& tensor : problem.tensors) {
    // It counts in 32 bits here and there.
    if (tensor.elements() == 0 || tensor.elements() > (1 << 28))
      objection = "needs tensors of 1 to 2^28 elements";
  }
  if (primitive.products > kMaxPieces * kPieceProducts) objection = "could not be stopped in time";
  if (primitive.weights_description.is_zero()) objection = "cannot describe the weights' strides";
  if (!objection.empty()) return;

  dnnl::primitive_desc description;
  try {
    PlanFor(Pieces(problem, primitive));
    description = primitive.describe(Attributes(primitive));
  } catch (const dnnl::error&) {
    objection = "oneDNN has no implementation";
    return;
  }
  if (IsReference(description)) {
    objection = kOnlyReference;
    return;
  }
  const auto weight_bytes = static_cast<int64_t>(description.weights_desc().get_size());
  candidate.workspace_bytes = static_cast<int64_t>(description.scratchpad_desc().get_size());
  if (problem.tensors[primitive.weights].constant) {
    candidate.packed_bytes = weight_bytes;
    candidate.packed_inputs = uint64_t{1} << primitive.weights;
    candidate.packing =
        PackingName(primitive.name, primitive.weights_description, description.weights_desc());
  } else {
    candidate.workspace_bytes += sdk::RoundUp(weight_bytes, QUERN_ALIGNMENT);
  }
  candidate.create = sdk::Factory<Kernel>(problem, primitive, description);
}

}  // namespace quern::onednn
