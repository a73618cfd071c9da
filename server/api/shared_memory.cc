#include "server/api/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>

#include "graph/ir/errors.h"

namespace quern::api {
namespace {

// Each holds a file open.
constexpr size_t kMaxRegions = 1024;

absl::Status CheckHolds(const File& file, uint64_t offset, uint64_t bytes) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  if (bytes <= size && offset <= size - bytes) return absl::OkStatus();
  return InvalidArgument("shared memory ", file.path().string(), " has ", size,
                         " bytes, too few for ", bytes, " at offset ", offset);
}

std::string NotRegistered(const std::string& name) {
  return absl::StrCat("no shared memory region named '", name, "' is registered");
}

}  // namespace

absl::Status SharedMemory::Window::Write(std::string_view data) const {
  if (std::ssize(data) > bytes)
    return InvalidArgument("it has ", data.size(), " bytes, and its shared memory only ", bytes);
  ABSL_RETURN_IF_ERROR(CheckHolds(*file, offset, bytes));
  return file->Write(offset, data);
}

absl::Status SharedMemory::Register(const inference::SystemSharedMemoryRegisterRequest& request) {
  if (!enabled_)
    return absl::FailedPreconditionError(
        "shared memory is off; start quernd with --allow-client-shm");
  if (request.name().empty()) return InvalidArgument("a region needs a name");
  const int descriptor = shm_open(request.key().c_str(), O_RDWR, 0);
  if (descriptor < 0)
    return absl::ErrnoToStatus(errno,
                               absl::StrCat("cannot open shared memory '", request.key(), "'"));
  const auto file = std::make_shared<const File>(descriptor, request.key());
  ABSL_RETURN_IF_ERROR(CheckHolds(*file, request.offset(), request.byte_size()));
  const Region region{
      request.key(),
      {file, static_cast<int64_t>(request.offset()), static_cast<int64_t>(request.byte_size())}};
  const absl::MutexLock lock(mutex_);
  if (regions_.size() >= kMaxRegions)
    return absl::ResourceExhaustedError(absl::StrCat("the limit is ", kMaxRegions, " regions"));
  if (regions_.try_emplace(request.name(), region).second) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat("shared memory region '", request.name(), "' is already registered"));
}

void SharedMemory::Unregister(const std::string& name) {
  const absl::MutexLock lock(mutex_);
  if (name.empty()) regions_.clear();
  regions_.erase(name);
}

absl::StatusOr<inference::SystemSharedMemoryStatusResponse> SharedMemory::Describe(
    const std::string& name) const {
  inference::SystemSharedMemoryStatusResponse response;
  const absl::MutexLock lock(mutex_);
  if (!name.empty() && !regions_.contains(name)) return absl::NotFoundError(NotRegistered(name));
  for (const auto& [own_name, region] : regions_) {
    if (!name.empty() && name != own_name) continue;
    auto& status = (*response.mutable_regions())[own_name];
    status.set_name(own_name);
    status.set_key(region.key);
    status.set_offset(region.window.offset);
    status.set_byte_size(region.window.bytes);
  }
  return response;
}

absl::StatusOr<SharedMemory::Window> SharedMemory::Find(const std::string& name, int64_t offset,
                                                        int64_t bytes) const {
  const absl::MutexLock lock(mutex_);
  const auto found = regions_.find(name);
  if (found == regions_.end()) return InvalidArgument(NotRegistered(name));
  const Window& whole = found->second.window;
  if (offset > whole.bytes - bytes) {
    return InvalidArgument("region '", name, "' has ", whole.bytes, " bytes, too few for ", bytes,
                           " at offset ", offset);
  }
  ABSL_RETURN_IF_ERROR(CheckHolds(*whole.file, whole.offset + offset, bytes));
  return Window{whole.file, whole.offset + offset, bytes};
}

}  // namespace quern::api
