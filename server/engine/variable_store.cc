#include "server/engine/variable_store.h"

#include <bit>

#include "xxhash.h"

namespace quern {

VariableStore::Identity VariableStore::Identity::Of(const Graph& graph, const Variable& variable) {
  // Saved state holds this hash, so its inputs are numbers whose meaning cannot change.
  const TensorType& type = variable.initial.type();
  Dims fields = type.shape;
  fields.insert(fields.end(),
                {type.data_type.storage(), std::bit_cast<int32_t>(type.data_type.scale()),
                 type.data_type.zero_point()});
  const std::string_view bytes = variable.initial.bytes();
  return {graph.values[variable.value].name,
          XXH3_64bits_withSeed(bytes.data(), bytes.size(),
                               XXH3_64bits(fields.data(), fields.size() * sizeof(int64_t)))};
}

}  // namespace quern
