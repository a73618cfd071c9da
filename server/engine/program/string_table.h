#pragma once

#include <deque>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/engine/program/datum.h"

namespace quern {

// The strings of one run, each kept once. A tensor of strings holds their numbers. Number 0 is the
// empty string.
class StringTable {
 public:
  explicit StringTable(MemoryBudget& memory) : memory_(memory) {}

  absl::StatusOr<int64_t> Add(std::string_view text);
  // It lives as long as the table. A graph can put any bits into a tensor, so this may fail.
  absl::StatusOr<std::string_view> At(int64_t number) const;

  // From the form in which requests and replies have a tensor of strings, and back.
  absl::StatusOr<Datum> Unpack(const Datum& packed);
  absl::StatusOr<Datum> Pack(const Datum& numbered) const;

 private:
  MemoryBudget& memory_;
  std::deque<std::string> strings_ = {""};
  absl::flat_hash_map<std::string_view, int64_t> numbers_;
  std::vector<Reservation> reservations_;
  int64_t allowance_bytes_ = 0;
};

// The elements of a row-major tensor.
template <typename T>
std::span<const T> ElementsOf(const Datum& tensor) {
  return {static_cast<const T*>(tensor.data()), static_cast<size_t>(tensor.type().elements())};
}
template <typename T>
std::span<T> ElementsOf(Output& output) {
  return {reinterpret_cast<T*>(output.data.data()), output.data.size() / sizeof(T)};
}

}  // namespace quern
