#include "graph/onnx/tensors.h"

#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "graph/onnx/lowerings/data_types.h"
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
                                    const ExternalData& external) {
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
  if (!IsStatic(type.shape)) return InvalidArgument("expected fixed extents, got ", type);
  ABSL_ASSIGN_OR_RETURN(const ExternalRange range, ReadRange(stored, type));
  if (!external)
    return InvalidArgument("its data is in '", range.location,
                           "', which did not come with the model");
  ABSL_ASSIGN_OR_RETURN(std::string bytes, external(range));
  return Tensor::FromBytes(type, std::move(bytes));
}

absl::StatusOr<OnnxNode::AttributeMap::mapped_type> ReadAttribute(onnx::AttributeProto& stored,
                                                                  const ExternalData& external) {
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
      return ReadTensor(*stored.mutable_t(), external);
    default:
      return Unimplemented("unsupported type ",
                           onnx::AttributeProto::AttributeType_Name(stored.type()));
  }
}

}  // namespace

absl::StatusOr<Tensor> ReadTensor(onnx::TensorProto& stored, const ExternalData& external) {
  ABSL_ASSIGN_OR_RETURN(const DataType data_type, ReadDataType(stored.data_type()));
  const TensorType type{data_type, {stored.dims().begin(), stored.dims().end()}};
  if (stored.data_location() == onnx::TensorProto::EXTERNAL)
    return ReadExternal(stored, type, external);
  if (stored.has_raw_data()) return Tensor::FromBytes(type, std::move(*stored.mutable_raw_data()));
  switch (data_type.storage()) {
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

absl::StatusOr<OnnxNode::AttributeMap> ReadAttributes(onnx::NodeProto& stored,
                                                      const ExternalData& external) {
  OnnxNode::AttributeMap attributes;
  for (onnx::AttributeProto& attribute : *stored.mutable_attribute()) {
    ABSL_ASSIGN_OR_RETURN(attributes[attribute.name()], ReadAttribute(attribute, external),
                          _.SetPrepend() << "attribute '" << attribute.name() << "': ");
  }
  return attributes;
}

absl::StatusOr<TensorType> ReadType(const onnx::TypeProto& stored) {
  if (!stored.has_tensor_type())
    return Unimplemented("only tensors are supported, not sequences, maps or optionals");
  const onnx::TypeProto::Tensor& tensor = stored.tensor_type();
  if (!tensor.has_shape()) return Unimplemented("it declares no rank");
  TensorType type;
  ABSL_ASSIGN_OR_RETURN(type.data_type, ReadDataType(tensor.elem_type()));
  for (const onnx::TensorShapeProto::Dimension& dimension : tensor.shape().dim()) {
    type.shape.push_back(dimension.has_dim_value() ? dimension.dim_value() : kOpen);
  }
  return type;
}

}  // namespace quern::onnx_import
