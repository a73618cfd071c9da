// For each line of its input, prints the seconds that some threads take to read a gigabyte of an
// array that no cache holds.
#include <chrono>
#include <cstdint>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace {

// One word of each cache line, from several places at once, as the kernels read their weights.
void Read(const uint64_t* words, size_t count) {
  constexpr size_t kStreams = 4, kLineWords = 8;
  const volatile uint64_t* first = words;
  for (size_t i = 0; i < count / kStreams; i += kLineWords) {
    for (size_t stream = 0; stream < kStreams; ++stream)
      static_cast<void>(first[stream * (count / kStreams) + i]);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const size_t threads = argc > 1 ? std::stoul(argv[1]) : 1;
  const std::vector<uint64_t> words(size_t{1} << 26, 1);
  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> readers;
    readers.reserve(threads);
    for (size_t i = 0; i < threads; ++i)
      readers.emplace_back(Read, &words[i * (words.size() / threads)], words.size() / threads);
    readers.clear();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << elapsed.count() * 1e9 / static_cast<double>(words.size() * sizeof(uint64_t))
              << '\n'
              << std::flush;
  }
}
