#include "server/engine/output.h"

#include <algorithm>

#include "absl/strings/resize_and_overwrite.h"
#include "server/engine/device/host_memory.h"

namespace quern {

absl::Status Output::Allocate(MemoryBudget& memory, std::string_view name) {
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
  return Allocate(type.bytes(), memory, name);
}

absl::Status Output::Allocate(int64_t bytes, MemoryBudget& memory, std::string_view name) {
  ABSL_ASSIGN_OR_RETURN(reservation, memory.Reserve(bytes, absl::StrCat("tensor '", name, "'")));
  absl::StringResizeAndOverwrite(data, bytes, [](char*, size_t size) { return size; });
  PreferHugePages(data);
  return absl::OkStatus();
}

void Output::Zero() {
  if (growing && growing->accelerator() != nullptr) return;
  std::fill_n(growing ? growing->address() : data.data(), bytes().size(), 0);
}

std::string_view Output::bytes() const {
  return growing ? std::string_view(growing->address(), growing->bytes()) : data;
}

absl::Status Output::CopyRowMajor(char* to) const {
  std::string_view from = bytes();
  if (!growing || from.empty()) {
    std::ranges::copy(from, to);
    return absl::OkStatus();
  }
  Allocation downloaded;
  if (Accelerator* accelerator = growing->accelerator()) {
    ABSL_ASSIGN_OR_RETURN(
        downloaded, accelerator->host_memory().Allocate(growing->bytes(), "a copy of a state"));
    ABSL_RETURN_IF_ERROR(accelerator->WithStream([&](Stream& stream) {
      return stream.Download(reinterpret_cast<const std::byte*>(growing->address()),
                             growing->bytes(), downloaded.get());
    }));
    from = {reinterpret_cast<const char*>(downloaded.get()), from.size()};
  }
  const int64_t length = type.shape[growing->axis()];
  const int64_t rows = ElementCount(std::span(type.shape).first(growing->axis()));
  const int64_t slice_bytes = std::ssize(from) / length / rows;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < length; ++i)
      to = std::copy_n(from.data() + (i * rows + row) * slice_bytes, slice_bytes, to);
  }
  return absl::OkStatus();
}

absl::StatusOr<Output> Output::Copy(MemoryBudget& memory, std::string_view name) const {
  Output copy{type};
  ABSL_RETURN_IF_ERROR(copy.Allocate(std::ssize(bytes()), memory, name));
  ABSL_RETURN_IF_ERROR(CopyRowMajor(copy.data.data()));
  return copy;
}

}  // namespace quern
