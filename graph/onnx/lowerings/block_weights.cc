#include "graph/onnx/lowerings/block_weights.h"

#include <bit>

#include "graph/onnx/lowerings/data_types.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/quantized.h"

namespace quern::onnx_import {
namespace {

// The result is float32, and `left` may be a vector.
Expression MultiplyByBlocks(Expression left, std::vector<ValueId> weights, Attributes attributes) {
  if (!IsFloat(left.data_type()))
    left.emitter().Fail(InvalidArgument("expected a float input, got ", left.type()));
  const Expression rows = (left.rank() == 1 ? left.Unsqueeze({0}) : left).To(DataType::kFloat32);
  const Expression product = rows.Emit("BlockMatMul", std::move(weights), std::move(attributes));
  return left.rank() == 1 ? product.Squeeze({0}) : product;
}

struct BlockAttributes {
  BlockAttributes(OnnxNode& node, int64_t default_size)
      : bits(node.Int("bits", 4)), size(node.Int("block_size", default_size)) {
    if (bits != 2 && bits != 4 && bits != 8)
      node.Fail(Unimplemented("expected bits to be 2, 4 or 8, got ", bits));
    if (size < 16 || size > kMaxExtent || !std::has_single_bit(static_cast<uint64_t>(size)))
      node.Fail(
          InvalidArgument("expected a block_size that is a power of two from 16, got ", size));
  }

  int64_t bits, size;
};

ValueId MatMulNBits(OnnxNode& node) {
  enum InputIndex { kLeft, kPackedWeights, kScales, kZeroPoints, kGroups, kBias };
  // ONNX Runtime, too, keeps float32 rows for longer blocks.
  constexpr int64_t kMaxRoundedBlock = 256;
  const auto [bits, block] = BlockAttributes(node, 0);
  const int64_t depth = node.Int("K", 0), columns = node.Int("N", 0),
                level = node.Int("accuracy_level", 0);
  if (node.HasInput(kGroups)) node.Fail(Unimplemented("g_idx is not supported"));
  if (node.Flag("weight_prepacked")) node.Fail(Unimplemented("weight_prepacked is not supported"));
  if (level < 0 || level > 4)
    node.Fail(InvalidArgument("expected an accuracy_level from 0 to 4, got ", level));
  if (depth < 1 || depth > kMaxExtent || columns < 1)
    node.Fail(InvalidArgument("expected a positive K and N, got ", depth, " and ", columns));
  if (node.Input(kPackedWeights).data_type() != DataType::kUint8)
    node.Fail(InvalidArgument("expected uint8 weights, got ", node.Input(kPackedWeights).type()));
  if (!node.status().ok()) return node.Fail(node.status());
  const int64_t blocks = (depth + block - 1) / block;
  const auto matrix = [&](size_t input, int64_t bytes, int64_t reals) {
    const Expression x = node.Input(input);
    return IsFloat(x.data_type()) ? x.Reshape({node.List({columns, reals})}).To(DataType::kFloat32)
                                  : x.Reshape({node.List({columns, bytes})});
  };
  std::vector<ValueId> weights = {matrix(kPackedWeights, blocks * block * bits / 8, 0),
                                  matrix(kScales, blocks, blocks)};
  if (node.HasInput(kZeroPoints))
    weights.push_back(matrix(kZeroPoints, (blocks * bits + 7) / 8, blocks));
  Expression product =
      MultiplyByBlocks(node.Input(kLeft), std::move(weights),
                       {{"depth", Dims{depth}},
                        {"bits", Dims{bits}},
                        {"block_size", Dims{block}},
                        {"left", level == 4 && block <= kMaxRoundedBlock ? "INT8" : "FLOAT32"}});
  if (node.HasInput(kBias))
    product = product + node.Input(kBias).Reshape({node.List({columns})}).To(DataType::kFloat32);
  return product.To(node.Input(kLeft).data_type());
}

// The fields of these bits in each byte, the lowest first, along the last axis.
Expression UnpackedFields(Expression bytes, int64_t bits) {
  if (bits == 8) return bytes;
  const int64_t last = bytes.rank() - 1, fields = 8 / bits;
  // Looking each byte up is faster than shifting it along so short an axis.
  const Expression shifted =
      bytes.List({256}).Iota().Unsqueeze({1}).Apply("SHR", {bytes.List({fields}).Iota() * bits});
  const Expression table = FloorMod(shifted, 1 << bits).To(DataType::kUint8);
  return table.Gather(bytes.To(DataType::kInt32))
      .Reshape({bytes.ShapeWith(last, bytes.Extent(last) * fields)});
}

// Makes the parameters of blocks along an axis broadcast. Whole blocks get an axis of their own.
Quantized WithBlocksSpread(const Quantized& x, int64_t axis, int64_t block) {
  const Expression stored = x.stored;
  const int64_t length = stored.KnownExtent(axis);
  const bool are_whole = length > 0 && length % block == 0 && stored.rank() < kMaxRank;
  const auto spread = [&](Expression parameter) {
    if (parameter.rank() == 0) return parameter;
    return are_whole ? parameter.Part(axis, 0, length / block).Unsqueeze({axis + 1})
                     : parameter.Gather(stored.Extent(axis).Iota() / block, axis);
  };
  return {are_whole ? stored.Reshape({stored.ShapeWith(axis, stored.List({length / block, block}))})
                    : stored,
          spread(x.scale), spread(x.zero_point)};
}

// It picks the stored rows first, so the table itself is never dequantized.
ValueId GatherBlockQuantized(OnnxNode& node) {
  const Expression data = PlainIntegers(node.Input(0)), scales = node.Input(2);
  const int64_t rank = data.rank(), gathered = node.ResolvedAxis(node.Int("gather_axis", 0), rank),
                blocked = node.ResolvedAxis(node.Int("quantize_axis", 1), rank);
  const auto [bits, block] = BlockAttributes(node, 128);
  const bool packed = !HasFourBits(node.Input(0).data_type());
  if (packed ? data.data_type() != DataType::kUint8 : bits != 4)
    node.Fail(InvalidArgument("expected data of uint8 or of 4 bits, got ", data.type()));
  if (packed && bits < 8 && (gathered == rank - 1 || blocked != rank - 1))
    node.Fail(
        Unimplemented("packed data must be quantized, and not gathered, along its last axis"));
  if (scales.rank() != rank)
    node.Fail(InvalidArgument("expected scales of ", rank, " axes, got ", scales.type()));
  if (!node.status().ok()) return node.Fail(node.status());

  // An index that is out of range gets a scale of 0.
  const Expression given = node.Input(1).To(DataType::kInt64),
                   extent = data.Extent(gathered).AsScalar();
  const Expression list = given.Flat(), position = Less(list, 0).Select(list + extent, list),
                   inside = AtMost(0, position).Apply("AND", {Less(position, extent)}),
                   rows = inside.Select(position, list.Scalar(0));
  const auto unpacked = [&, bits = bits](Expression x) {
    return packed ? UnpackedFields(x, bits) : x;
  };
  const Expression stored = unpacked(data.Gather(rows, gathered));
  const auto pick = [&, block = block](Expression x) {
    return x.Gather(gathered == blocked ? rows / block : rows, gathered);
  };
  Quantized picked{stored, inside.Along(gathered, rank).Select(pick(scales), scales.Scalar(0)),
                   node.HasInput(3) ? unpacked(pick(PlainIntegers(node.Input(3))))
                                    : stored.Scalar(packed ? 1 << (bits - 1) : 0)};
  if (gathered != blocked) picked = WithBlocksSpread(picked, blocked, block);
  return picked.Real().Reshape({stored.Extents(Range(0, gathered)), given.Shape(),
                                stored.Extents(Range(gathered + 1, rank))});
}

}  // namespace

std::optional<Expression> ProductWithBlockWeights(OnnxNode& node, Expression left,
                                                  int64_t column_axis) {
  const auto found = node.dequantizations().find(node.Input(1));
  const DataType type = left.data_type();
  if (found == node.dequantizations().end() || type != node.Input(1).data_type() ||
      type == DataType::kFloat64) {
    return std::nullopt;
  }
  const Dequantization source = found->second;
  const Expression stored = node.Wrap(source.stored);
  if (!stored.constant() || stored.rank() != 2 || stored.type().elements() == 0 ||
      ElementBytes(stored.data_type()) != 1) {
    return std::nullopt;
  }
  const bool has_four_bits = HasFourBits(stored.data_type()), is_blocked = source.block_size > 0;
  const int64_t depth = stored.KnownExtent(1 - column_axis);
  const int64_t block =
      is_blocked && source.block_size < depth ? source.block_size : (depth + 7) / 8 * 8;
  // Such bytes are folded into floats, which then stay in the caches.
  const bool is_small_and_plain = !has_four_bits && stored.type().elements() < 1 << 16;
  if (is_blocked ? source.axis == column_axis || block % 8 != 0
                 : is_small_and_plain || source.axis.value_or(column_axis) != column_axis) {
    return std::nullopt;
  }
  const Expression shape =
      node.List({stored.KnownExtent(column_axis), (depth + block - 1) / block});
  const auto by_columns = [&](Expression x) {
    if (x.rank() == 2) return column_axis == 0 ? x : x.Transpose({1, 0});
    return (x.rank() == 1 ? x.Unsqueeze({1}) : x).Broadcast(shape);
  };
  return MultiplyByBlocks(left,
                          {by_columns(PlainIntegers(stored)),
                           by_columns(node.Wrap(source.scale).To(DataType::kFloat32)),
                           by_columns(node.Wrap(source.zero_point))},
                          {{"depth", Dims{depth}},
                           {"bits", Dims{has_four_bits ? 4 : 8}},
                           {"block_size", Dims{block}},
                           {"packed", Dims{0}}})
      .To(type);
}

void AddBlockWeights(LoweringTable& table) {
  table["com.microsoft.GatherBlockQuantized"] = GatherBlockQuantized;
  table["com.microsoft.MatMulNBits"] = MatMulNBits;
}

}  // namespace quern::onnx_import
