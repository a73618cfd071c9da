#include "plugins/cuda/cudnn/target.h"

namespace quern::cuda {

std::optional<Descriptor> Target::Described() { return std::nullopt; }

}  // namespace quern::cuda
