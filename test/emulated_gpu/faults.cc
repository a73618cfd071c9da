#include "test/emulated_gpu/faults.h"

#include <cstring>
#include <sstream>
#include <string>

#include "test/emulated_gpu/controls.h"

namespace quern::emulation {
namespace {

constexpr size_t kWordBytes = 4;

struct ChangedWord {
  char* now;
  const char* before;
  // Up to the end of its allocation.
  size_t room;
};

void Spoil(const std::string& fault, const std::vector<ChangedWord>& words) {
  const ChangedWord& last = words.back();
  if (fault == "skew") {
    for (const ChangedWord& word : words) *reinterpret_cast<float*>(word.now) *= 1.002F;
  } else if (fault == "flip") {
    last.now[kWordBytes - 1] ^= 0x40;
  } else if (fault == "skip") {
    std::memcpy(last.now, last.before, kWordBytes);
  } else {
    Require(fault == "overrun", "no such fault can be planted");
    if (last.room >= 2 * kWordBytes) std::memset(last.now + kWordBytes, 1, kWordBytes);
  }
}

}  // namespace

void RunWithAnyFault(std::string_view name, const Memory::Access& memory,
                     const std::function<void()>& kernel) {
  std::string victim, fault;
  size_t least_bytes = 1;
  std::istringstream(FirstLine("wrong")) >> victim >> fault >> least_bytes;
  if (victim.empty() || name.find(victim) == std::string_view::npos) return kernel();

  const std::vector<std::span<char>> allocations = memory.All();
  std::vector<std::string> copies;
  copies.reserve(allocations.size());
  for (std::span<char> allocation : allocations)
    copies.emplace_back(allocation.begin(), allocation.end());
  kernel();
  std::vector<ChangedWord> words;
  for (size_t i = 0; i < allocations.size(); ++i) {
    for (size_t at = 0; at + kWordBytes <= copies[i].size(); at += kWordBytes) {
      if (std::memcmp(&allocations[i][at], &copies[i][at], kWordBytes) != 0)
        words.push_back({&allocations[i][at], &copies[i][at], copies[i].size() - at});
    }
  }
  if (words.size() * kWordBytes >= least_bytes) Spoil(fault, words);
}

}  // namespace quern::emulation
