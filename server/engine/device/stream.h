#pragma once

#include <array>
#include <map>
#include <memory>

#include "server/engine/device/health.h"
#include "server/engine/device/memory.h"
#include "server/engine/device/plugin.h"
#include "server/engine/device/turn.h"

namespace quern {

// An accelerator's queue, with the pinned memory that its copies pass through and the recordings
// made on it. For one thread at a time.
class Stream final : public Turn {
 public:
  static absl::StatusOr<std::unique_ptr<Stream>> Create(const Plugin::DeviceInfo& device,
                                                        Health& health);

  QuernCall Call(void* const* tensors, void* packed, void* workspace,
                 const OutputAllocator* allocator) override;
  absl::Status Generate(std::byte* memory, int64_t bytes, Producer produce) override;
  absl::Status Fill(std::byte* memory, int64_t bytes, uint8_t value) override;
  absl::Status Download(const std::byte* memory, int64_t bytes, void* to) override;
  absl::StatusOr<std::optional<double>> Seconds(Work work, bool capturable) override;
  // Within the device.
  absl::Status Copy(std::byte* to, int64_t bytes, const void* from);

  // Enqueues capturable work that is the same every time for this owner and part. The first time
  // warms it up, the second records it, and from then on one call replays it. A recording that
  // fails is tried again, ever more rarely.
  absl::Status Repeat(const std::shared_ptr<const void>& owner, size_t part, Work work);
  // Enqueues capturable work by way of a recording, or fails.
  absl::Status RecordAndReplay(Work work);
  // For when the memory that they use has moved.
  void ForgetRecordings() { repeated_.clear(); }

  // Waits for all that was enqueued.
  absl::Status Finish();

 private:
  template <typename T>
  using Handle = std::unique_ptr<T, std::function<void(T*)>>;

  // While one chunk crosses the bus, the host works on the next.
  static constexpr int64_t kChunkBytes = 512 << 10;
  static constexpr int64_t kChunks = 8;

  struct Repeated {
    std::weak_ptr<const void> owner;
    uint64_t runs = 0;
    // Null if the device could not make one.
    Handle<QuernRecording> recording;
  };

  Stream(const QuernDeviceApi& api, Health& health) : api_(api), health_(health) {}
  absl::Status Open(QuernDevice* device);
  std::byte* Chunk(int64_t index) const { return pinned_.get() + index % kChunks * kChunkBytes; }
  QuernEvent* ChunkEvent(int64_t index) const { return chunk_events_[index % kChunks].get(); }
  absl::Status Signal(QuernEvent* event);
  absl::Status Wait(QuernEvent* event);
  absl::StatusOr<Handle<QuernRecording>> Record(Work work);
  absl::Status Replay(QuernRecording* recording);
  absl::StatusOr<double> TimeOnce(Work work);

  const QuernDeviceApi& api_;
  Health& health_;
  Handle<QuernStream> stream_;
  void* native_ = nullptr;
  Handle<std::byte> pinned_;
  // Each is signalled after the last copy through its chunk.
  std::array<Handle<QuernEvent>, kChunks> chunk_events_;
  int64_t chunks_used_ = 0;
  Handle<QuernEvent> start_, end_;
  std::map<std::pair<const void*, size_t>, Repeated> repeated_;
};

}  // namespace quern
