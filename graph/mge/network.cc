#include "graph/mge/network.h"

#include "absl/container/flat_hash_set.h"
#include "graph/ir/graph_limits.h"
#include "graph/mge/lowerings.h"
#include "graph/mge/operator_names.h"
#include "utf8_validity.h"

namespace quern::mge {
namespace {

constexpr std::string_view kMagic1 = "MGBC";
constexpr char kIdentifier1[] = "mgb1", kIdentifier2[] = "mgv2";
constexpr size_t kLengthOffset1 = 16, kHeaderBytes1 = 24, kIdentifierOffset = 8;

absl::Status Damaged(std::string_view what) {
  return InvalidArgument("the MegEngine file is truncated or damaged: ", what);
}

absl::Status RefuseOtherFile(std::string_view file) {
  constexpr std::string_view kRemedy = "; load it in MegEngine 1.8 or later and dump it again";
  if (file.starts_with("MGBS"))
    return Unimplemented("the file has the container MGBS, of MegEngine 1.7 or earlier", kRemedy);
  if (file.starts_with("mgb000"))
    return Unimplemented("the file has MegBrain's old binary container", kRemedy);
  if (file.starts_with("mgbtest0")) {
    return Unimplemented(
        "the file has the container mgbtest0, a graph with test cases; dump it without input_data");
  }
  if (file.size() > 1 && file[0] == '\x80' && file[1] >= 2 && file[1] <= 5) {
    return Unimplemented(
        "the file is a Python pickle, as megengine.save writes for a checkpoint or a traced "
        "module; "
        "Quern loads the graphs that jit.trace dumps");
  }
  return InvalidArgument("the file is truncated, or no MegEngine graph");
}

class NetworkReader {
 public:
  // A table may be referred to many times, so a small file could otherwise stand for a huge one.
  NetworkReader(size_t file_bytes, size_t max_operations)
      : spare_bytes_(static_cast<int64_t>(2 * file_bytes) + (1 << 20)),
        max_operations_(max_operations) {}

  absl::StatusOr<Network> ReadVersion1(std::string_view file) && {
    if (file.size() < kHeaderBytes1) return Damaged("it ends within its header");
    if (file.find_first_not_of('\0', kMagic1.size()) < kLengthOffset1)
      return Unimplemented("the file's header asks for features of a later MegEngine");
    uint64_t value_bytes = 0;
    file.copy(reinterpret_cast<char*>(&value_bytes), sizeof(value_bytes), kLengthOffset1);
    file.remove_prefix(kHeaderBytes1);
    if (value_bytes > file.size()) return Damaged("it ends within its weights");
    unread_values_ = file.substr(0, value_bytes);
    network_.aligned_copy = std::make_unique<const std::string>(file.substr(value_bytes));
    ABSL_ASSIGN_OR_RETURN(const format::Root1* root,
                          Verified<format::Root1>(*network_.aligned_copy, kIdentifier1));
    ABSL_RETURN_IF_ERROR(ReadRoot(*root));
    return std::move(network_);
  }

  absl::StatusOr<Network> ReadVersion2(std::string_view file) && {
    ABSL_ASSIGN_OR_RETURN(const format::Root2* root, Verified<format::Root2>(file, kIdentifier2));
    if (root->model_version() != 2)
      return Unimplemented("the file has model version ", root->model_version(), ", not 1 or 2");
    values_ = root->values();
    ABSL_RETURN_IF_ERROR(ReadRoot(*root));
    return std::move(network_);
  }

 private:
  template <typename Root>
  absl::StatusOr<const Root*> Verified(std::string_view buffer, const char* identifier) {
    if (buffer.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return Damaged("it is too large");
    // Every table takes at least four bytes, unless it is shared.
    const auto max_tables = static_cast<flatbuffers::uoffset_t>(buffer.size() / 4);
    buffer_ = reinterpret_cast<const uint8_t*>(buffer.data());
    verifier_.emplace(buffer_, buffer.size(),
                      flatbuffers::Verifier::Options{.max_tables = max_tables});
    if (!verifier_->VerifySizePrefixedBuffer<Root>(identifier))
      return Damaged("its FlatBuffer fails verification");
    return flatbuffers::GetSizePrefixedRoot<Root>(buffer_);
  }

  absl::StatusOr<const flatbuffers::String*> VerifiedString(
      const flatbuffers::Vector<uint32_t>& offsets, size_t index) const {
    const uint8_t* place = offsets.Data() + index * sizeof(uint32_t);
    const size_t offset = verifier_->VerifyOffset(place - buffer_);
    const auto* text = reinterpret_cast<const flatbuffers::String*>(place + offset);
    if (offset == 0 || !verifier_->VerifyString(text)) return Damaged("a name lies outside it");
    return text;
  }

  absl::Status Spend(size_t bytes) {
    spare_bytes_ -= static_cast<int64_t>(bytes);
    return spare_bytes_ >= 0 ? absl::OkStatus() : Damaged("it refers to its parts over and over");
  }

  absl::StatusOr<std::string> ReadName(const flatbuffers::String* stored) {
    // Each node that an operator becomes has a copy of its name.
    constexpr size_t kMaxNameBytes = 200;
    const std::string_view name = flatbuffers::GetStringView(stored).substr(0, kMaxNameBytes);
    ABSL_RETURN_IF_ERROR(Spend(name.size()));
    const size_t valid_bytes = utf8_range::SpanStructurallyValid(name);
    if (valid_bytes < name.size() && name.size() < kMaxNameBytes)
      return Damaged("a name is not UTF-8");
    return std::string(name.substr(0, valid_bytes));
  }

  absl::StatusOr<std::vector<uint32_t>> ReadNumbers(const flatbuffers::Vector<uint32_t>* stored) {
    ABSL_RETURN_IF_ERROR(Spend(sizeof(uint32_t) * flatbuffers::VectorLength(stored)));
    return Items(stored);
  }

  absl::StatusOr<std::string_view> DataOf(const format::Tensor1& stored) {
    if (stored.bytes() > unread_values_.size() || stored.skipped_bytes() > stored.bytes())
      return Damaged("a tensor lies outside its weights");
    const std::string_view data = unread_values_.substr(0, stored.bytes());
    unread_values_.remove_prefix(data.size());
    return data.substr(stored.skipped_bytes());
  }

  static absl::StatusOr<std::string_view> DataOf(const format::Tensor2& stored) {
    if (stored.layout_tag() > 1)
      return Unimplemented("a tensor is packed as an OpenCL image or in fewer than 8 bits");
    if (stored.data() == nullptr) return std::string_view();
    return std::string_view(reinterpret_cast<const char*>(stored.data()->data()),
                            stored.data()->size());
  }

  absl::StatusOr<StoredTensor> ReadTensor(const auto& stored, bool has_data) {
    StoredTensor tensor;
    ABSL_ASSIGN_OR_RETURN(tensor.name, ReadName(stored.name()));
    ABSL_ASSIGN_OR_RETURN(tensor.type.data_type, ReadType(stored.type()));
    ABSL_ASSIGN_OR_RETURN(const std::vector<uint32_t> shape, ReadNumbers(stored.shape()));
    tensor.type.shape.assign(shape.begin(), shape.end());
    ABSL_RETURN_IF_ERROR(CheckShape(tensor.type.shape));
    ABSL_ASSIGN_OR_RETURN(const std::string_view data, DataOf(stored));
    if (!has_data) return tensor;
    ABSL_RETURN_IF_ERROR(Spend(data.size()));
    ABSL_ASSIGN_OR_RETURN(tensor.data, Tensor::FromBytes(tensor.type, std::string(data)));
    return tensor;
  }

  static absl::StatusOr<std::string> TypeOf(const format::Operator1& stored) {
    return NameOfOperatorId(stored.id());
  }
  absl::StatusOr<std::string> TypeOf(const format::Operator2& stored) {
    ABSL_ASSIGN_OR_RETURN(const std::string type, ReadName(stored.type()));
    return RegisteredName(type);
  }

  // Version 1 numbers the values in the order in which they are made.
  absl::Status ReadOutputs(const format::Operator1& stored, Operation& operation) {
    operation.outputs.resize(FindLowering(operation.type)->count_outputs(operation));
    for (ValueNumber& number : operation.outputs) number = value_count_++;
    operation.output_names.resize(operation.outputs.size());
    const size_t named = flatbuffers::VectorLength(stored.output_names());
    for (size_t i = 0; i < std::min(named, operation.outputs.size()); ++i) {
      ABSL_ASSIGN_OR_RETURN(const auto* name, VerifiedString(*stored.output_names(), i));
      ABSL_ASSIGN_OR_RETURN(operation.output_names[i], ReadName(name));
    }
    return absl::OkStatus();
  }

  absl::Status ReadOutputs(const format::Operator2& stored, Operation& operation) {
    ABSL_ASSIGN_OR_RETURN(operation.outputs, ReadNumbers(stored.outputs()));
    for (ValueNumber number : operation.outputs) {
      const bool is_listed = number < flatbuffers::VectorLength(values_);
      ABSL_ASSIGN_OR_RETURN(operation.output_names.emplace_back(),
                            ReadName(is_listed ? values_->Get(number)->name() : nullptr));
    }
    return absl::OkStatus();
  }

  absl::Status ReadOperands(const auto& stored, Operation& operation) {
    if (FindLowering(operation.type) == nullptr)
      return Unimplemented("Quern does not support this operator of MegEngine's");
    operation.parameters_tag = stored.parameters_type();
    operation.parameters = stored.parameters();
    ABSL_ASSIGN_OR_RETURN(operation.inputs, ReadNumbers(stored.inputs()));
    if (stored.output_type() != nullptr) {
      ABSL_ASSIGN_OR_RETURN(operation.output_type, ReadType(stored.output_type()));
    }
    for (const auto* tensor : Items(stored.tensors())) {
      ABSL_ASSIGN_OR_RETURN(operation.tensors.emplace_back(),
                            ReadTensor(*tensor, /*has_data=*/operation.type != kInputOperator));
    }
    return ReadOutputs(stored, operation);
  }

  absl::Status ReadRoot(const auto& root) {
    network_.release = root.release();
    if (flatbuffers::VectorLength(root.operators()) > max_operations_)
      return TooManyNodes({.nodes = max_operations_});
    for (const auto* stored : Items(root.operators())) {
      Operation operation;
      ABSL_ASSIGN_OR_RETURN(operation.type, TypeOf(*stored));
      ABSL_ASSIGN_OR_RETURN(operation.name, ReadName(stored->name()));
      if (operation.name.empty())
        operation.name = absl::StrCat(operation.type, "_", network_.operations.size());
      ABSL_RETURN_IF_ERROR(ReadOperands(*stored, operation)).SetPrepend()
          << ErrorPrefix(operation.name, operation.type);
      network_.operations.push_back(std::move(operation));
    }
    absl::flat_hash_set<ValueNumber> listed;
    for (const auto* output : Items(root.outputs())) {
      if (listed.insert(output->value()).second) network_.outputs.push_back(output->value());
    }
    return absl::OkStatus();
  }

  Network network_;
  int64_t spare_bytes_;
  const size_t max_operations_;
  const uint8_t* buffer_ = nullptr;
  std::optional<flatbuffers::Verifier> verifier_;
  // For version 1.
  std::string_view unread_values_;
  ValueNumber value_count_ = 0;
  // For version 2.
  const flatbuffers::Vector<flatbuffers::Offset<format::Value2>>* values_ = nullptr;
};

}  // namespace

absl::StatusOr<DataType> TypeOfKind(int kind) {
  using enum DataType::Storage;
  constexpr std::pair<int, DataType::Storage> kPlainKinds[] = {
      {0, kFloat32}, {1, kUint8},     {2, kInt8},  {3, kInt16},  {4, kInt32},
      {9, kFloat16}, {17, kBfloat16}, {18, kBool}, {19, kUint16}};
  for (const auto& [number, storage] : kPlainKinds) {
    if (number == kind) return storage;
  }
  return Unimplemented("Quern does not support MegEngine's data type ", kind,
                       kind == 14 || kind == 15 ? ", which has 4 bits" : "");
}

absl::StatusOr<DataType> ReadType(const format::DType* stored) {
  constexpr int kQuantized8Asymm = 11, kQuantizedS32 = 12, kQuantizedS8 = 13;
  if (stored == nullptr) return Damaged("a tensor has no type");
  const int kind = int{stored->kind()};
  if (kind < kQuantized8Asymm || kind > kQuantizedS8) return TypeOfKind(kind);
  const format::Linear* linear = stored->quantization_as_Linear();
  if (linear == nullptr) return Damaged("a quantized type has no scale");
  if (kind == kQuantized8Asymm)
    return DataType::Quantized(DataType::kUint8, linear->scale(), linear->zero_point());
  return DataType::Quantized(kind == kQuantizedS32 ? DataType::kInt32 : DataType::kInt8,
                             linear->scale());
}

absl::StatusOr<Network> ReadNetwork(std::string_view file, size_t max_operations) {
  NetworkReader reader(file.size(), max_operations);
  if (file.size() > kIdentifierOffset && file.substr(kIdentifierOffset).starts_with(kIdentifier2))
    return std::move(reader).ReadVersion2(file);
  if (file.starts_with(kMagic1)) return std::move(reader).ReadVersion1(file);
  return RefuseOtherFile(file);
}

}  // namespace quern::mge
