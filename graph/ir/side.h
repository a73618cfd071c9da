#pragma once

namespace quern {

// The host's memory and processor, or those of an accelerator.
enum class Side { kHost, kAccelerator };

template <typename T>
struct PerSide {
  T& operator[](Side side) { return side == Side::kHost ? host : accelerator; }
  const T& operator[](Side side) const { return side == Side::kHost ? host : accelerator; }

  T host{}, accelerator{};
};

}  // namespace quern
