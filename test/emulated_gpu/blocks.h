#pragma once

#include <functional>

namespace quern::emulation {

// Runs one block at a time. Each thread runs on to its next barrier before another moves, and their
// order alternates, so a missing barrier gives a wrong answer. Only one call may be under way.
void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& thread);

}  // namespace quern::emulation
