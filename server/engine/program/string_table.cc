#include "server/engine/program/string_table.h"

#include "graph/ir/packed_strings.h"

namespace quern {

absl::StatusOr<int64_t> StringTable::Add(std::string_view text) {
  // The first is what the list and the map take for each, when the map is half empty.
  constexpr int64_t kEntryBytes = 112, kStepBytes = 64 << 10;
  if (text.empty()) return 0;
  if (text.size() > INT32_MAX) return absl::ResourceExhaustedError("a string holds at most 2 GiB");
  if (const auto known = numbers_.find(text); known != numbers_.end()) return known->second;
  const int64_t bytes = std::ssize(text) + kEntryBytes;
  if (bytes > allowance_bytes_) {
    ABSL_ASSIGN_OR_RETURN(Reservation more, memory_.Reserve(bytes + kStepBytes, "the strings"));
    reservations_.push_back(std::move(more));
    allowance_bytes_ += bytes + kStepBytes;
  }
  allowance_bytes_ -= bytes;
  const int64_t number = std::ssize(strings_);
  return numbers_[strings_.emplace_back(text)] = number;
}

absl::StatusOr<std::string_view> StringTable::At(int64_t number) const {
  if (number >= 0 && number < std::ssize(strings_)) return strings_[number];
  return InvalidArgument("a tensor of strings holds ", number, ", which stands for no string");
}

absl::StatusOr<Datum> StringTable::Unpack(const Datum& packed) {
  Output numbered{packed.type()};
  ABSL_RETURN_IF_ERROR(numbered.Allocate(memory_, "strings"));
  std::string_view rest = PackedData(packed.type(), packed.data());
  for (int64_t& number : ElementsOf<int64_t>(numbered)) {
    ABSL_ASSIGN_OR_RETURN(number, Add(ConsumePacked(rest)));
  }
  return Datum(std::move(numbered));
}

absl::StatusOr<Datum> StringTable::Pack(const Datum& numbered) const {
  int64_t bytes = 0;
  for (int64_t number : ElementsOf<int64_t>(numbered)) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view text, At(number));
    bytes += kStringPrefixBytes + std::ssize(text);
    // This also keeps the sum from overflowing.
    if (bytes > memory_.limit_bytes()) break;
  }
  Output packed{numbered.type()};
  ABSL_RETURN_IF_ERROR(packed.Allocate(bytes, memory_, "strings"));
  packed.data.clear();
  for (int64_t number : ElementsOf<int64_t>(numbered)) AppendPacked(strings_[number], packed.data);
  return Datum(std::move(packed));
}

}  // namespace quern
