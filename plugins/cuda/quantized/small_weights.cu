// BlockMatMul and MixedMatMul. With few rows, a team reads each column of weights as it is stored.
// With many, each run widens the weights into the workspace, and a library multiplies.
#include <bit>

#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/common/teams.cuh"
#include "plugins/sdk/extremes.h"
#include "plugins/sdk/stacks.h"

namespace quern::cuda {
namespace {

// The right matrix of either product, as floats.
class SmallWeights {
 public:
  // Empty for any other problem.
  static std::optional<SmallWeights> Parse(const Problem& problem) {
    const sdk::Operation& product = problem.operations[0];
    const bool is_mixed = product.Is("MixedMatMul", {});
    if (!is_mixed && !product.Is("BlockMatMul", {"bits", "block_size", "depth", "left", "packed"}))
      return {};
    const sdk::Tensor& weights = problem.tensors[1];
    if (weights.rank() != 2) return {};
    SmallWeights own;
    own.weights_ = {weights, /*column_axis=*/is_mixed ? 1 : 0};
    own.depth = static_cast<int>(is_mixed ? weights.shape[0] : product.Int("depth"));
    own.columns = static_cast<int>(problem.output().shape.back());
    if (is_mixed) return own;
    own.scales_ = {problem.tensors[2], 0};
    if (product.inputs.size() > 3) own.zeros_ = {problem.tensors[3], 0};
    own.bits_ = static_cast<int>(product.Int("bits"));
    own.field_bits_ = product.Int("packed") != 0 ? own.bits_ : 8;
    own.block_terms = static_cast<int>(std::min(product.Int("block_size"), RoundUp(own.depth, 8)));
    own.by_block_ = Divisor(own.block_terms);
    own.rounds_left = product.Text("left") == "INT8";
    return own;
  }

  SmallWeights In(const Call& call) const {
    SmallWeights own = *this;
    own.weights_.first = call.tensor(1);
    if (scales_.type != 0) own.scales_.first = call.tensor(2);
    if (zeros_.type != 0) own.zeros_.first = call.tensor(3);
    return own;
  }

  bool LiesAlongDepth() const { return weights_.step <= 1; }

  __device__ float operator()(int term, int column) const {
    if (weights_.type == QUERN_FLOAT16) return weights_.At<__half>(column, term);
    if (weights_.type == QUERN_BFLOAT16)
      return std::bit_cast<float>(uint32_t{weights_.At<uint16_t>(column, term)} << 16);
    int block = term;
    by_block_.Split(block);
    const float zero = zeros_.type == 0               ? static_cast<float>(1 << (bits_ - 1))
                       : zeros_.type == QUERN_FLOAT32 ? zeros_.At<float>(column, block)
                                                      : Field(zeros_, column, block);
    return (Field(weights_, column, term) - zero) * scales_.At<float>(column, block);
  }

  int depth = 0, columns = 0, block_terms = 0;
  bool rounds_left = false;

 private:
  struct Table {
    Table() = default;
    Table(const sdk::Tensor& tensor, int column_axis)
        : type(tensor.data_type),
          column_stride(static_cast<int>(tensor.strides[column_axis])),
          step(static_cast<int>(tensor.strides[1 - column_axis])) {}

    template <typename T>
    __device__ T At(int column, int index) const {
      return static_cast<const T*>(first)[column * column_stride + index * step];
    }

    // 0 if it is absent.
    QuernDataType type = 0;
    int column_stride = 0, step = 0;
    const void* first = nullptr;
  };

  __device__ float Field(const Table& table, int column, int index) const {
    const int64_t bit = int64_t{index} * field_bits_;
    const uint32_t sign = table.type == QUERN_INT8 ? 1U << (bits_ - 1) : 0;
    const uint32_t byte = table.At<uint8_t>(column, static_cast<int>(bit >> 3));
    return static_cast<float>(((byte >> (bit & 7)) ^ sign) & ((1U << bits_) - 1));
  }

  Table weights_, scales_, zeros_;
  int bits_ = 0, field_bits_ = 0;
  Divisor by_block_;
};

// The rows of a product's tensors, numbered alike.
struct ProductRows {
  explicit ProductRows(const sdk::MatMul& m)
      : stacks(sdk::Stacks::Of(m)),
        by_rows(m.rows),
        row_strides{m.output.row_stride, m.left.row_stride, 0, m.addend.row_stride},
        steps{m.output.column_stride, m.left.column_stride, 0, m.addend.column_stride} {}

  __device__ int64_t Offset(sdk::Stacks::Operand operand, int line, int i) const {
    const int row = by_rows.Split(line);
    return stacks.Offset(operand, line) + row * row_strides[operand] + i * steps[operand];
  }

  Walk<sdk::Stacks::kOperands> stacks;
  Divisor by_rows;
  int64_t row_strides[sdk::Stacks::kOperands], steps[sdk::Stacks::kOperands];
};

// Makes each value of a block a multiple of 1/127 of its largest magnitude, as the CPU does.
struct RoundBlock {
  __device__ void operator()(int line) const {
    const int begin = by_blocks.Split(line) * block_terms,
              end = std::min(begin + block_terms, depth);
    const float* from = left + from_rows.Offset(sdk::Stacks::kLeft, line, 0);
    const int64_t step = from_rows.steps[sdk::Stacks::kLeft];
    float peak = 0;
    for (int k = begin; k < end; ++k) peak = sdk::Greater(peak, fabsf(from[k * step]));
    const float scale = std::isfinite(peak) ? peak / 127 : NAN;
    const float inverse = std::isfinite(peak) && std::isfinite(127 / peak) ? 127 / peak : 0;
    float* to = rounded + to_rows.Offset(sdk::Stacks::kLeft, line, 0);
    for (int k = begin; k < end; ++k) to[k] = rintf(from[k * step] * inverse) * scale;
  }

  const float* left;
  float* rounded;
  ProductRows from_rows, to_rows;
  Divisor by_blocks;
  int block_terms, depth;
};

struct WidenWeight {
  __device__ void operator()(int index) const {
    int outer = index;
    const int inner = by_inner.Split(outer);
    widened[index] = lies_along_depth ? weights(inner, outer) : weights(outer, inner);
  }

  SmallWeights weights;
  float* widened;
  Divisor by_inner;
  bool lies_along_depth;
};

struct MultiplyColumn {
  static constexpr int kThreads = Teams::kThreads;

  __device__ void operator()() const {
    int line = std::max(teams.line(), 0);
    const int column = by_columns.Split(line), end = teams.line() >= 0 ? weights.depth : 0;
    const float* row = left + rows.Offset(sdk::Stacks::kLeft, line, 0);
    float sum = 0;
    for (int k = teams.member(); k < end; k += teams.size())
      sum = fmaf(row[k * rows.steps[sdk::Stacks::kLeft]], weights(k, column), sum);
    sum = teams.Sum(sum);
    if (teams.line() < 0 || teams.member() != 0) return;
    if (bias != nullptr) sum += bias[column];
    if (addend != nullptr) sum += addend[rows.Offset(sdk::Stacks::kAddend, line, column)];
    output[rows.Offset(sdk::Stacks::kOutput, line, column)] = clamp(sum);
  }

  SmallWeights weights;
  const float *left, *bias, *addend;
  float* output;
  ProductRows rows;
  Divisor by_columns;
  sdk::Clamp clamp;
  Teams teams;
};

// The workspace holds the rounded rows, if there are any, and then the widened weights.
class SmallWeightProduct {
 public:
  static std::optional<SmallWeightProduct> Parse(const Problem& problem) {
    const std::optional<SmallWeights> weights = SmallWeights::Parse(problem);
    if (!weights || int64_t{weights->depth} * weights->columns > INT32_MAX) return {};
    Problem plain = problem;
    plain.operations[0].name = "MatMul";
    plain.operations[0].attributes.clear();
    plain.operations[0].inputs.resize(2);
    const int64_t depth = weights->depth, columns = weights->columns;
    plain.tensors[1] = {.data_type = QUERN_FLOAT32,
                        .shape = {depth, columns},
                        .strides = weights->LiesAlongDepth() ? Dims{1, depth} : Dims{columns, 1},
                        .alignment = 16};
    // The scales and the zero points are not read any more.
    for (size_t i = 2; i < problem.operations[0].inputs.size(); ++i)
      plain.tensors[i] = plain.tensors[1];
    const std::optional<sdk::MatMul> given = sdk::MatMul::Parse(plain);
    if (!given) return {};
    if (sdk::Tensor& left = plain.tensors[0]; weights->rounds_left) {
      left.alignment = 16;
      for (int64_t axis = left.rank() - 1, stride = 1; axis >= 0; stride *= left.shape[axis--])
        left.strides[axis] = left.shape[axis] == 1 ? 0 : stride;
    }
    return SmallWeightProduct{
        *weights, plain, *given, *sdk::MatMul::Parse(plain),
        weights->rounds_left ? RoundUp(plain.tensors[0].elements() * 4, QUERN_ALIGNMENT) : 0};
  }

  float* PrepareLeft(const Call& call) const {
    if (!weights.rounds_left) return call.tensor(0);
    auto* rounded = reinterpret_cast<float*>(call.workspace());
    const int64_t blocks = CeilDiv(weights.depth, weights.block_terms);
    LaunchForEach(call, m.batch * m.rows * blocks,
                  RoundBlock{call.tensor(0), rounded, ProductRows(given), ProductRows(m),
                             Divisor(blocks), weights.block_terms, weights.depth});
    return rounded;
  }

  void RunByColumns(const Call& call) const {
    // A warp to a column.
    constexpr int64_t kMostTermsShared = 128;
    const Teams teams(m.batch * m.rows * m.columns, std::min(m.depth, kMostTermsShared),
                      weights.LiesAlongDepth());
    const float* left = PrepareLeft(call);
    Launch(call, teams.blocks(),
           MultiplyColumn{weights.In(call), left, call.tensor(m.epilogue.bias),
                          call.tensor(m.epilogue.addend), call.tensor(m.output_index),
                          ProductRows(m), Divisor(m.columns), m.epilogue.clamp, teams});
  }

  void RunWidened(const Call& call, const Detour::Inner& multiply) const {
    std::array<void*, sdk::StridedLoop::kMaxOperands> tensors{PrepareLeft(call),
                                                              call.workspace() + rounded_bytes};
    for (int64_t i = 2; i <= m.output_index; ++i) tensors.at(i) = call.tensor(i);
    const bool along_depth = weights.LiesAlongDepth();
    LaunchForEach(call, m.depth * m.columns,
                  WidenWeight{weights.In(call), static_cast<float*>(tensors[1]),
                              Divisor(along_depth ? m.depth : m.columns), along_depth});
    multiply(tensors);
  }

  SmallWeights weights;
  // A MatMul of the rows and the weights as the workspace has them.
  Problem plain;
  // With the rows as they come, and as they are multiplied.
  sdk::MatMul given, m;
  int64_t rounded_bytes;
};

}  // namespace

void ProductWithSmallWeights(const Library& library, const Problem& problem,
                             Candidates& candidates) {
  const std::optional<SmallWeightProduct> parsed = SmallWeightProduct::Parse(problem);
  if (!parsed) return;
  const sdk::MatMul& m = parsed->m;
  const auto by_columns = [product = *parsed](const Call& call) { product.RunByColumns(call); };
  AddReference(candidates, by_columns);
  candidates.back().workspace_bytes = parsed->rounded_bytes;
  Candidate& candidate = AddCandidate(candidates, "columns", by_columns);
  candidate.workspace_bytes = parsed->rounded_bytes;
  // Each row unpacks the weights for itself.
  const double terms =
      static_cast<double>(m.batch * m.rows) * static_cast<double>(m.depth * m.columns);
  candidate.estimated_seconds = LeastSeconds(problem, 2 * terms, kPlainRate / 16);
  Candidates inner;
  library(parsed->plain, inner);
  Detour{
      .workspace_bytes = parsed->rounded_bytes + RoundUp(m.depth * m.columns * 4, QUERN_ALIGNMENT),
      .run = [product = *parsed](
                 const Call& call,
                 const Detour::Inner& multiply) { product.RunWidened(call, multiply); }}
      .Offer(std::move(inner), candidates);
}

}  // namespace quern::cuda
