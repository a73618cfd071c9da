#include "client/cli/npz.h"

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "client/cli/console.h"
#include "client/cli/npy.h"
#include "client/cli/zip.h"

namespace quern::cli {

absl::StatusOr<std::vector<client::Tensor>> ParseNpz(std::string_view content) {
  if (!LooksLikeZip(content)) return Mistake("it is no .npz file");
  ABSL_ASSIGN_OR_RETURN(const std::vector<ZipMember> members, ListZip(content));
  // A request holds 2 GiB, and NumPy's default types are twice as wide as most models'.
  constexpr uint64_t kMaxUnpackedBytes = uint64_t{4} << 30;
  uint64_t room = kMaxUnpackedBytes;
  for (const ZipMember& member : members) {
    if (member.bytes > room) {
      return Mistake("its arrays claim more than ", FormatBytes(kMaxUnpackedBytes),
                     ", which is too much for a request");
    }
    room -= member.bytes;
  }
  std::vector<client::Tensor> arrays;
  for (const ZipMember& member : members) {
    const std::string_view name = absl::StripSuffix(member.name, ".npy");
    ABSL_ASSIGN_OR_RETURN(const std::string file, Unzip(member),
                          _.SetPrepend() << "array '" << name << "': ");
    ABSL_ASSIGN_OR_RETURN(arrays.emplace_back(), ParseNpy(file),
                          _.SetPrepend() << "array '" << name << "': ");
    arrays.back().name = name;
  }
  return arrays;
}

}  // namespace quern::cli
