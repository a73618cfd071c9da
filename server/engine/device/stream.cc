#include "server/engine/device/stream.h"

#include <algorithm>
#include <bit>

#include "graph/ir/errors.h"
#include "server/engine/system/log.h"

namespace quern {

absl::StatusOr<std::unique_ptr<Stream>> Stream::Create(const Plugin::DeviceInfo& device,
                                                       Health& health) {
  std::unique_ptr<Stream> stream(new Stream(*device.api, health));
  ABSL_RETURN_IF_ERROR(stream->Open(device.handle));
  return stream;
}

absl::Status Stream::Open(QuernDevice* device) {
  QuernStream* stream = nullptr;
  ABSL_RETURN_IF_ERROR(health_.Invoke(api_.create_stream, device, &stream, &native_));
  stream_ = {stream, api_.destroy_stream};
  void* pinned = nullptr;
  ABSL_RETURN_IF_ERROR(health_.Invoke(api_.allocate, device, QUERN_MEMORY_PINNED_HOST,
                                      kChunks * kChunkBytes, &pinned));
  pinned_ = {static_cast<std::byte*>(pinned), [&api = api_, device](std::byte* memory) {
               api.deallocate(device, QUERN_MEMORY_PINNED_HOST, memory);
             }};
  const auto create = [&](Handle<QuernEvent>& handle) {
    QuernEvent* event = nullptr;
    const absl::Status status = health_.Invoke(api_.create_event, device, &event);
    if (status.ok()) handle = {event, api_.destroy_event};
    return status;
  };
  for (Handle<QuernEvent>& event : chunk_events_) {
    ABSL_RETURN_IF_ERROR(create(event));
  }
  ABSL_RETURN_IF_ERROR(create(start_));
  return create(end_);
}

absl::Status Stream::Signal(QuernEvent* event) {
  return health_.Invoke(api_.enqueue_signal, stream_.get(), event);
}

absl::Status Stream::Wait(QuernEvent* event) { return health_.Invoke(api_.wait_for_event, event); }

absl::Status Stream::Finish() {
  ABSL_RETURN_IF_ERROR(Signal(end_.get()));
  ABSL_RETURN_IF_ERROR(Wait(end_.get()));
  chunks_used_ = 0;
  return absl::OkStatus();
}

QuernCall Stream::Call(void* const* tensors, void* packed, void* workspace,
                       const OutputAllocator* /*allocator*/) {
  static constexpr auto kInTurn = [](void*, int64_t count, QuernTask task, void* closure) {
    for (int64_t i = 0; i < count; ++i) task(closure, i, 0);
  };
  return {.struct_size = sizeof(QuernCall),
          .tensors = tensors,
          .packed = packed,
          .workspace = workspace,
          .native_stream = native_,
          .parallel_for = kInTurn,
          .allocate_output = [](void*, size_t, size_t, const int64_t*) -> void* { return nullptr; },
          .is_abandoned = [](void*) { return 0; },
          .parallel_for_unless_abandoned =
              [](void* host, int64_t count, QuernTask task, void* closure) {
                kInTurn(host, count, task, closure);
                return 0;
              }};
}

absl::Status Stream::Generate(std::byte* memory, int64_t bytes, Producer produce) {
  for (int64_t offset = 0; offset < bytes; offset += kChunkBytes) {
    const int64_t index = chunks_used_++, size = std::min(kChunkBytes, bytes - offset);
    if (index >= kChunks) {
      ABSL_RETURN_IF_ERROR(Wait(ChunkEvent(index)));
    }
    produce({Chunk(index), static_cast<size_t>(size)}, offset);
    ABSL_RETURN_IF_ERROR(health_.Invoke(api_.enqueue_copy, stream_.get(), memory + offset,
                                        QUERN_MEMORY_DEVICE, Chunk(index), QUERN_MEMORY_PINNED_HOST,
                                        size));
    ABSL_RETURN_IF_ERROR(Signal(ChunkEvent(index)));
  }
  return absl::OkStatus();
}

absl::Status Stream::Download(const std::byte* memory, int64_t bytes, void* to) {
  const int64_t count = (bytes + kChunkBytes - 1) / kChunkBytes;
  const auto size = [&](int64_t i) { return std::min(kChunkBytes, bytes - i * kChunkBytes); };
  // Uploads still in the chunks come earlier in the stream, so they need no wait.
  for (int64_t asked = 0, arrived = 0; arrived < count; ++arrived) {
    for (; asked < std::min(count, arrived + kChunks); ++asked) {
      ABSL_RETURN_IF_ERROR(health_.Invoke(api_.enqueue_copy, stream_.get(), Chunk(asked),
                                          QUERN_MEMORY_PINNED_HOST, memory + asked * kChunkBytes,
                                          QUERN_MEMORY_DEVICE, size(asked)));
      ABSL_RETURN_IF_ERROR(Signal(ChunkEvent(asked)));
    }
    ABSL_RETURN_IF_ERROR(Wait(ChunkEvent(arrived)));
    std::memcpy(static_cast<std::byte*>(to) + arrived * kChunkBytes, Chunk(arrived), size(arrived));
  }
  return absl::OkStatus();
}

absl::Status Stream::Copy(std::byte* to, int64_t bytes, const void* from) {
  return health_.Invoke(api_.enqueue_copy, stream_.get(), to, QUERN_MEMORY_DEVICE, from,
                        QUERN_MEMORY_DEVICE, bytes);
}

absl::Status Stream::Fill(std::byte* memory, int64_t bytes, uint8_t value) {
  if (bytes == 0) return absl::OkStatus();
  return health_.Invoke(api_.enqueue_fill, stream_.get(), memory, value, bytes);
}

absl::StatusOr<Stream::Handle<QuernRecording>> Stream::Record(Work work) {
  absl::Status enqueued;
  auto body = [&] { return !(enqueued = work()).ok(); };
  const QuernWork invoke = [](void* closure) -> int32_t {
    return (*static_cast<decltype(body)*>(closure))();
  };
  QuernRecording* recording = nullptr;
  const absl::Status recorded =
      health_.Invoke(api_.record, stream_.get(), invoke, static_cast<void*>(&body), &recording);
  if (!recorded.ok()) return enqueued.ok() ? recorded : enqueued;
  return Handle<QuernRecording>(recording, api_.destroy_recording);
}

absl::Status Stream::Replay(QuernRecording* recording) {
  return health_.Invoke(api_.enqueue_replay, stream_.get(), recording);
}

absl::Status Stream::RecordAndReplay(Work work) {
  if (api_.record == nullptr) return work();
  ABSL_ASSIGN_OR_RETURN(const Handle<QuernRecording> recording, Record(work));
  ABSL_RETURN_IF_ERROR(Replay(recording.get()));
  return Finish();
}

absl::Status Stream::Repeat(const std::shared_ptr<const void>& owner, size_t part, Work work) {
  if (api_.record == nullptr) return work();
  const std::pair key(owner.get(), part);
  auto found = repeated_.find(key);
  // A new owner may have the address of one that has gone.
  if (found == repeated_.end() || found->second.owner.expired()) {
    std::erase_if(repeated_, [](const auto& entry) { return entry.second.owner.expired(); });
    found = repeated_.try_emplace(key, owner).first;
  }
  Repeated& entry = found->second;
  ++entry.runs;
  if (entry.runs >= 2 && !entry.recording && std::has_single_bit(entry.runs)) {
    absl::StatusOr<Handle<QuernRecording>> recording = Record(work);
    if (recording.ok()) {
      entry.recording = *std::move(recording);
    } else if (entry.runs == 2) {
      LogWarning(absl::StrCat("cannot record a plan, so its kernels are launched one by one: ",
                              recording.status().message()));
    }
  }
  return entry.recording ? Replay(entry.recording.get()) : work();
}

absl::StatusOr<double> Stream::TimeOnce(Work work) {
  ABSL_RETURN_IF_ERROR(Signal(start_.get()));
  ABSL_RETURN_IF_ERROR(work());
  ABSL_RETURN_IF_ERROR(Finish());
  double seconds = 0;
  ABSL_RETURN_IF_ERROR(health_.Invoke(api_.seconds_between, start_.get(), end_.get(), &seconds));
  // Events have a resolution, and no kernel takes no time.
  return std::max(seconds, 1e-7);
}

absl::StatusOr<std::optional<double>> Stream::Seconds(Work work, bool capturable) {
  // A launch takes the host some microseconds, which a replayed plan does not pay. So a short
  // kernel is timed as a replay of several.
  constexpr double kShortSeconds = 200e-6;
  constexpr int kRepeats = 10;
  ABSL_ASSIGN_OR_RETURN(const double once, TimeOnce(work));
  if (once >= kShortSeconds || !capturable || api_.record == nullptr) return once;
  const absl::StatusOr<Handle<QuernRecording>> recording = Record([&]() -> absl::Status {
    for (int i = 0; i < kRepeats; ++i) {
      ABSL_RETURN_IF_ERROR(work());
    }
    return absl::OkStatus();
  });
  ABSL_RETURN_IF_ERROR(recording.status());
  const auto replay = [&] { return Replay(recording->get()); };
  // The first replay also sends the recording to the device, and keeps it busy while the second is
  // launched.
  ABSL_RETURN_IF_ERROR(replay());
  ABSL_ASSIGN_OR_RETURN(const double repeated, TimeOnce(replay));
  return repeated / kRepeats;
}

}  // namespace quern
