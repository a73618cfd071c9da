#include "server/engine/weights/digest.h"

#include <openssl/sha.h>

namespace quern {

std::string Sha256(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

const std::string& ContentDigest(const Tensor& tensor, Cpu& cpu, Priority priority) {
  return tensor.storage().Digest([&] {
    constexpr size_t kChunkBytes = 128 << 10;
    const std::string_view bytes = tensor.bytes();
    std::vector<std::string> parts((bytes.size() + kChunkBytes - 1) / kChunkBytes);
    const auto hash = [&](int64_t i) {
      parts[i] = Sha256(bytes.substr(i * kChunkBytes, kChunkBytes));
    };
    if (parts.size() == 1) hash(0);
    if (parts.size() > 1) CpuTurn(cpu, priority).ParallelFor(std::ssize(parts), hash);
    tensor.storage().PageOut();
    std::string joined;
    for (const std::string& part : parts) joined += part;
    return Sha256(joined);
  });
}

}  // namespace quern
