#include "server/models/servable/tensor_files.h"

#include "graph/ir/packed_strings.h"

namespace quern {

std::string PackedZeros(const TensorType& type) {
  const bool is_text = type.data_type == DataType::kString;
  // NOLINTNEXTLINE(modernize-return-braced-init-list): braces would give two characters.
  return std::string(is_text ? type.elements() * kStringPrefixBytes : type.bytes(), 0);
}

absl::StatusOr<std::string> ReadTensorFile(const ModelSource& source, std::string_view folder,
                                           std::string_view name, const TensorType& type) {
  const std::string path = (std::filesystem::path(folder) / name).lexically_normal();
  if (type.data_type != DataType::kString) return source.read({path, 0, type.bytes()});
  ABSL_ASSIGN_OR_RETURN(std::string packed, ReadSmallFile(source, path),
                        _.SetPrepend() << "'" << path << "': ");
  ABSL_RETURN_IF_ERROR(CheckPacked(type, packed)).SetPrepend() << "'" << path << "': ";
  return packed;
}

}  // namespace quern
