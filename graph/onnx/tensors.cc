#include "graph/onnx/tensors.h"

#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "graph/onnx/lowerings/data_types.h"
#include "graph/onnx/nodes.h"
#include "utf8_validity.h"

namespace quern::onnx_import {
namespace {

template <typename Field>
absl::StatusOr<Tensor> FromIntField(TensorType type, const Field& field) {
  return Tensor::FromInts(std::move(type), Dims(field.begin(), field.end()));
}

absl::StatusOr<ExternalRange> ReadRange(const onnx::TensorProto& stored, const TensorType& type) {
  ExternalRange range{.length = type.bytes()};
  for (const onnx::StringStringEntryProto& entry : stored.external_data()) {
    if (entry.key() == "location")
      range.location = std::filesystem::path(entry.value()).lexically_normal();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    int64_t& number = entry.key() == "offset" ? range.offset : range.length;
    if (!absl::SimpleAtoi(entry.value(), &number) || number < 0) {
      return InvalidArgument("expected a number of bytes as its ", entry.key(), ", got '",
                             absl::CHexEscape(entry.value()), "'");
    }
  }
  const std::filesystem::path path = range.location;
  if (path.empty() || path.is_absolute() || *path.begin() == ".." ||
      range.location.find('\0') != std::string::npos ||
      !utf8_range::IsStructurallyValid(range.location)) {
    return InvalidArgument("expected its data inside the model's folder, not at '",
                           absl::CHexEscape(range.location), "'");
  }
  if (range.length != type.bytes())
    return InvalidArgument("expected ", type.bytes(), " bytes for ", type, ", got ", range.length);
  return range;
}

absl::StatusOr<Tensor> ReadExternal(const onnx::TensorProto& stored, const TensorType& type,
                                    const GraphSource& source) {
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
  if (!IsStatic(type.shape)) return InvalidArgument("expected fixed extents, got ", type);
  ABSL_ASSIGN_OR_RETURN(const ExternalRange range, ReadRange(stored, type));
  if (!source.external_data)
    return InvalidArgument("its data is in '", range.location,
                           "', which did not come with the model");
  ABSL_ASSIGN_OR_RETURN(Tensor::Bytes bytes, source.external_data(range));
  return Tensor::FromBytes(type, std::move(bytes));
}

absl::StatusOr<OnnxNode::Attribute> ReadAttribute(onnx::AttributeProto& stored,
                                                  TensorTable& tensors) {
  switch (stored.type()) {
    case onnx::AttributeProto::INT:
      return Dims{stored.i()};
    case onnx::AttributeProto::INTS:
      return Dims(stored.ints().begin(), stored.ints().end());
    case onnx::AttributeProto::FLOAT:
      return Floats{stored.f()};
    case onnx::AttributeProto::FLOATS:
      return Floats(stored.floats().begin(), stored.floats().end());
    case onnx::AttributeProto::STRING:
      return stored.s();
    case onnx::AttributeProto::STRINGS:
      return OnnxNode::Texts(stored.strings().begin(), stored.strings().end());
    case onnx::AttributeProto::TENSOR:
      if (stored.t().data_type() == onnx::TensorProto::STRING) return ReadStrings(stored.t());
      return tensors.Read(*stored.mutable_t());
    default:
      return Unimplemented("unsupported type ",
                           onnx::AttributeProto::AttributeType_Name(stored.type()));
  }
}

const onnx::TypeProto& WithoutOptional(const onnx::TypeProto& stored) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): both belong to the model.
  return stored.has_optional_type() ? stored.optional_type().elem_type() : stored;
}

absl::StatusOr<Tensor> ReadData(onnx::TensorProto& stored, const TensorType& type,
                                const GraphSource& source) {
  if (stored.data_location() == onnx::TensorProto::EXTERNAL)
    return ReadExternal(stored, type, source);
  if (stored.has_raw_data())
    return Tensor::FromBytes(type, source.inline_data(std::move(*stored.mutable_raw_data())));
  switch (type.data_type.storage()) {
    case DataType::kFloat32:
      return Tensor::FromDoubles(type,
                                 Floats(stored.float_data().begin(), stored.float_data().end()));
    case DataType::kFloat64:
      return Tensor::FromDoubles(type, stored.double_data());
    case DataType::kInt64:
      return FromIntField(type, stored.int64_data());
    case DataType::kUint32:
    case DataType::kUint64:
      return FromIntField(type, stored.uint64_data());
    default:
      // Everything narrower, the bits of 16-bit floats included.
      return FromIntField(type, stored.int32_data());
  }
}

// A file has two to a byte, the first in its lower half.
absl::StatusOr<Tensor> ReadNibbles(onnx::TensorProto& stored, const TensorType& type,
                                   const GraphSource& source) {
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
  if (!IsStatic(type.shape)) return InvalidArgument("expected fixed extents, got ", type);
  ABSL_ASSIGN_OR_RETURN(const Tensor packed,
                        ReadData(stored, {DataType::kUint8, {(type.elements() + 1) / 2}}, source));
  const std::span<const uint8_t> pairs = packed.values<uint8_t>();
  const int sign = type.data_type.storage() == DataType::kInt8 ? 8 : 0;
  std::string bytes(type.elements(), 0);
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<char>((((pairs[i / 2] >> (i % 2 * 4)) & 15) ^ sign) - sign);
  return Tensor::FromBytes(type, std::move(bytes));
}

absl::StatusOr<Tensor> ReadTensor(onnx::TensorProto& stored, const GraphSource& source) {
  const Dims shape(stored.dims().begin(), stored.dims().end());
  if (const std::optional<DataType> narrow = FourBitType(stored.data_type()))
    return ReadNibbles(stored, {*narrow, shape}, source);
  ABSL_ASSIGN_OR_RETURN(const DataType data_type, ReadDataType(stored.data_type()));
  if (data_type == DataType::kString) return Unimplemented("strings are not supported here");
  return ReadData(stored, {data_type, shape}, source);
}

}  // namespace

// ONNX's segments were never put to use, so the field is free for the number.
void TensorTable::ReferTo(size_t number, onnx::TensorProto& stored) {
  onnx::TensorProto reference;
  reference.set_name(stored.name());
  reference.mutable_segment()->set_begin(static_cast<int64_t>(number));
  reference.mutable_segment()->set_end(-1);
  stored.Swap(&reference);
}

absl::StatusOr<Tensor> TensorTable::Read(onnx::TensorProto& stored) {
  if (stored.segment().end() == -1) {
    const auto number = static_cast<size_t>(stored.segment().begin());
    if (number < tensors_.size() && tensors_[number]) return *tensors_[number];
    return InvalidArgument("it is a segment of no tensor");
  }
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(stored, source_));
  ReferTo(tensors_.size(), stored);
  Add(tensor);
  return tensor;
}

OnnxNode::TextTensor ReadStrings(const onnx::TensorProto& stored) {
  return {{stored.dims().begin(), stored.dims().end()},
          {stored.string_data().begin(), stored.string_data().end()}};
}

absl::StatusOr<OnnxNode::AttributeMap> ReadAttributes(onnx::NodeProto& stored,
                                                      TensorTable& tensors) {
  OnnxNode::AttributeMap attributes;
  for (onnx::AttributeProto& attribute : *stored.mutable_attribute()) {
    // Optional's only attribute gives a type that Quern works out by itself.
    if (attribute.has_tp() && stored.op_type() == "Optional") continue;
    // The importer lowers bodies.
    if (attribute.has_g() && HasBodies(stored)) continue;
    ABSL_ASSIGN_OR_RETURN(attributes[attribute.name()], ReadAttribute(attribute, tensors),
                          _.SetPrepend() << "attribute '" << attribute.name() << "': ");
  }
  return attributes;
}

absl::StatusOr<ValueType> ReadType(const onnx::TypeProto& stored) {
  if (!WithoutOptional(stored).has_tensor_type())
    return Unimplemented("requests and replies can hold only tensors, not sequences or maps");
  const onnx::TypeProto::Tensor& tensor = WithoutOptional(stored).tensor_type();
  ValueType type{.form = {.is_optional = stored.has_optional_type()}};
  if (!tensor.has_shape()) type.form.tensors = Form::Tensors::kAny;
  ABSL_ASSIGN_OR_RETURN(type.tensor.data_type, ReadDataType(tensor.elem_type()));
  for (const onnx::TensorShapeProto::Dimension& dimension : tensor.shape().dim())
    type.tensor.shape.push_back(dimension.has_dim_value() ? dimension.dim_value() : kOpen);
  return type;
}

std::vector<std::string> ReadAxisNames(const onnx::TypeProto& stored) {
  std::vector<std::string> names;
  for (const auto& dimension : WithoutOptional(stored).tensor_type().shape().dim()) {
    // They are only hints, so one that no reply could carry is dropped.
    const bool is_text = utf8_range::IsStructurallyValid(dimension.dim_param());
    names.push_back(is_text ? dimension.dim_param() : "");
  }
  return names;
}

}  // namespace quern::onnx_import
