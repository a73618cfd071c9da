#include "server/engine/weights/weight_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <cerrno>

#include "server/engine/system/log.h"

namespace quern {
namespace {

// The system maps this much around a page that is read, and it should be of one tensor alone.
constexpr int64_t kExtentAlignment = 64 << 10;

int64_t AlignExtent(int64_t bytes) {
  return (bytes + kExtentAlignment - 1) / kExtentAlignment * kExtentAlignment;
}

}  // namespace

// Many tensors share a mapping, since a process may have only so many.
class WeightFile::Window {
 public:
  Window(char* start, int64_t offset, int64_t bytes)
      : start_(start), offset_(offset), bytes_(bytes) {}
  ~Window() { munmap(start_, bytes_); }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  int64_t end() const { return offset_ + bytes_; }
  char* Address(int64_t offset) const { return start_ + (offset - offset_); }

 private:
  char* const start_;
  const int64_t offset_, bytes_;
};

class WeightFile::Extent : public Tensor::Storage {
 public:
  Extent(std::shared_ptr<const Window> window, char* start, int64_t bytes)
      : window_(std::move(window)), start_(start), bytes_(bytes) {}
  // Folding replaces many weights, and this gives their disk space back where the system can.
  ~Extent() override { madvise(start_, AlignExtent(bytes_), MADV_REMOVE); }
  Extent(const Extent&) = delete;
  Extent& operator=(const Extent&) = delete;

  bool is_on_disk() const override { return true; }
  void PageOut() const override { madvise(start_, bytes_, MADV_DONTNEED); }
  void PageIn() const override {
    constexpr int64_t kSmallestPageBytes = 4096;
    for (int64_t i = 0; i < bytes_; i += kSmallestPageBytes)
      std::ignore = char{static_cast<const volatile char*>(start_)[i]};
  }

 private:
  const std::shared_ptr<const Window> window_;
  char* const start_;
  const int64_t bytes_;
};

absl::Status WeightFile::MakeRoom(int64_t bytes) {
  if (!file_) {
    // Opening the file reports whatever goes wrong with these.
    std::error_code ignored;
    if (folder_.empty()) folder_ = std::filesystem::temp_directory_path(ignored);
    std::filesystem::create_directories(folder_, ignored);
    ABSL_ASSIGN_OR_RETURN(File file, File::Open(folder_, O_TMPFILE | O_RDWR | O_EXCL));
    if (struct statfs system{};
        fstatfs(file.descriptor(), &system) == 0 && system.f_type == TMPFS_MAGIC)
      return absl::FailedPreconditionError(absl::StrCat(folder_.string(), " is itself in memory"));
    file_.emplace(std::move(file));
  }
  if (window_ && bytes <= window_->end() - end_) return absl::OkStatus();
  constexpr int64_t kWindowBytes = 256 << 20;
  const int64_t size = std::max(AlignExtent(bytes), kWindowBytes);
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file_->descriptor(), end_);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map them");
  window_ = std::make_shared<const Window>(static_cast<char*>(start), end_, size);
  return absl::OkStatus();
}

bool WeightFile::Succeeded(const absl::Status& status) {
  if (!status.ok() && !std::exchange(has_failed_, true))
    LogInfo(absl::StrCat("keeping the original weights in memory: ", status.message()));
  return status.ok();
}

Tensor::Bytes WeightFile::Claim(int64_t bytes) {
  char* start = window_->Address(end_);
  end_ += AlignExtent(bytes);
  return {std::make_shared<const Extent>(window_, start, bytes),
          {start, static_cast<size_t>(bytes)}};
}

absl::StatusOr<Tensor::Bytes> WeightFile::Take(int64_t bytes, const Next& next) {
  // The bytes that are in the file, and a part after those that could not be written.
  int64_t written = 0;
  std::string_view part;
  for (bool writes = bytes >= kMinBytes && !has_failed_ && Succeeded(MakeRoom(bytes)); writes;) {
    if (written == bytes) return Claim(bytes);
    ABSL_ASSIGN_OR_RETURN(part, next(bytes - written));
    writes = Succeeded(file_->Write(end_ + written, part));
    if (writes) written += std::ssize(std::exchange(part, {}));
  }
  ABSL_ASSIGN_OR_RETURN(reservations_.emplace_back(), memory_.Reserve(bytes, "the weights"));
  std::string data;
  data.reserve(bytes);
  if (written > 0) data.append(window_->Address(end_), written);
  while (std::ssize(data += part) < bytes) {
    ABSL_ASSIGN_OR_RETURN(part, next(bytes - std::ssize(data)));
  }
  return Tensor::Bytes::OnHeap(std::move(data));
}

Tensor WeightFile::Keep(Tensor tensor) {
  const int64_t bytes = std::ssize(tensor.bytes());
  const bool moves = bytes >= kMinBytes && !tensor.storage().is_on_disk() && !has_failed_ &&
                     Succeeded(MakeRoom(bytes)) && Succeeded(file_->Write(end_, tensor.bytes()));
  return moves ? *Tensor::FromBytes(tensor.type(), Claim(bytes)) : std::move(tensor);
}

}  // namespace quern
