#include <mutex>
#include <optional>

#include "plugins/cuda/common/stray_index.h"
#include "plugins/cuda/device/gpu.h"

namespace quern::cuda {

template <typename Native>
struct Owned {
  Gpu& gpu;
  Native native = nullptr;
};

}  // namespace quern::cuda

struct QuernStream : quern::cuda::Owned<cudaStream_t> {
  std::optional<quern::cuda::StrayIndex> stray;
};
struct QuernEvent : quern::cuda::Owned<cudaEvent_t> {
  // The last to signal it.
  QuernStream* stream = nullptr;
};
struct QuernRecording : quern::cuda::Owned<cudaGraphExec_t> {};

namespace quern::cuda {
namespace {

Gpu& AsGpu(QuernDevice* device) { return *static_cast<Gpu*>(device); }

// Any thread may call, so each call selects its GPU.
template <typename Body>
QuernStatus On(Gpu& gpu, QuernError* error, Body body) {
  return sdk::Guarded(error, [&] {
    gpu.Select();
    body();
  });
}

// A fault that matters will also fail the next call that can report it.
template <typename Body>
void Release(Gpu& gpu, Body body) {
  QuernError ignored{sizeof(ignored)};
  On(gpu, &ignored, [&] { Check(body(), "release something"); });
}

template <typename Handle, auto kDestroy>
void Destroy(Handle* handle) {
  Release(handle->gpu, [&] { return kDestroy(handle->native); });
  delete handle;
}

QuernStatus Allocate(QuernDevice* device, QuernMemoryKind kind, uint64_t bytes, void** memory,
                     QuernError* error) {
  return On(AsGpu(device), error, [&] {
    Check(kind == QUERN_MEMORY_DEVICE ? cudaMalloc(memory, bytes) : cudaMallocHost(memory, bytes),
          "allocate");
  });
}

void Deallocate(QuernDevice* device, QuernMemoryKind kind, void* memory) {
  const std::unique_lock lock(AsGpu(device).capture_mutex());
  Release(AsGpu(device),
          [&] { return kind == QUERN_MEMORY_DEVICE ? cudaFree(memory) : cudaFreeHost(memory); });
}

void DestroyStream(QuernStream* stream) {
  const std::unique_lock lock(stream->gpu.capture_mutex());
  Release(stream->gpu, [&] {
    stream->stray.reset();
    return cudaStreamDestroy(stream->native);
  });
  delete stream;
}

QuernStatus CreateStream(QuernDevice* device, QuernStream** stream, void** native,
                         QuernError* error) {
  return On(AsGpu(device), error, [&] {
    cudaStream_t created = nullptr;
    // Otherwise it would wait for whatever a library puts on the default stream.
    Check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "create a stream");
    std::unique_ptr<QuernStream, decltype(&DestroyStream)> own(
        new QuernStream{{AsGpu(device), created}}, DestroyStream);
    own->stray.emplace(created);
    *stream = own.release();
    *native = created;
  });
}

QuernStatus EnqueueCopy(QuernStream* stream, void* to, QuernMemoryKind to_kind, const void* from,
                        QuernMemoryKind from_kind, uint64_t bytes, QuernError* error) {
  const bool to_gpu = to_kind == QUERN_MEMORY_DEVICE;
  const cudaMemcpyKind direction =
      from_kind == QUERN_MEMORY_DEVICE
          ? (to_gpu ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost)
          : (to_gpu ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost);
  return On(stream->gpu, error,
            [&] { Check(cudaMemcpyAsync(to, from, bytes, direction, stream->native), "copy"); });
}

QuernStatus EnqueueFill(QuernStream* stream, void* memory, uint8_t value, uint64_t bytes,
                        QuernError* error) {
  return On(stream->gpu, error,
            [&] { Check(cudaMemsetAsync(memory, value, bytes, stream->native), "fill memory"); });
}

QuernStatus CreateEvent(QuernDevice* device, QuernEvent** event, QuernError* error) {
  return On(AsGpu(device), error, [&] {
    cudaEvent_t created = nullptr;
    Check(cudaEventCreate(&created), "create an event");
    *event = new QuernEvent{{AsGpu(device), created}};
  });
}

QuernStatus EnqueueSignal(QuernStream* stream, QuernEvent* event, QuernError* error) {
  event->stream = stream;
  return On(stream->gpu, error,
            [&] { Check(cudaEventRecord(event->native, stream->native), "record an event"); });
}

QuernStatus EnqueueWait(QuernStream* stream, QuernEvent* event, QuernError* error) {
  return On(stream->gpu, error, [&] {
    Check(cudaStreamWaitEvent(stream->native, event->native, 0), "order two streams");
  });
}

QuernStatus WaitForEvent(QuernEvent* event, QuernError* error) {
  return On(event->gpu, error, [&] {
    Check(cudaEventSynchronize(event->native), "finish the work");
    if (event->stream != nullptr) event->stream->stray->Report();
  });
}

QuernStatus SecondsBetween(QuernEvent* start, QuernEvent* end, double* seconds, QuernError* error) {
  return On(start->gpu, error, [&] {
    float milliseconds = 0;
    Check(cudaEventElapsedTime(&milliseconds, start->native, end->native), "read a timing");
    *seconds = milliseconds / 1e3;
  });
}

QuernStatus Record(QuernStream* stream, QuernWork work, void* closure, QuernRecording** recording,
                   QuernError* error) {
  return On(stream->gpu, error, [&] {
    const std::shared_lock lock(stream->gpu.capture_mutex());
    // In this mode, what other threads do cannot spoil the capture.
    Check(cudaStreamBeginCapture(stream->native, cudaStreamCaptureModeThreadLocal),
          "begin a capture");
    const bool failed = work(closure) != 0;
    cudaGraph_t captured = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(stream->native, &captured);
    const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> graph(captured,
                                                                         cudaGraphDestroy);
    Check(ended, "end a capture");
    if (failed) throw sdk::Error(QUERN_INTERNAL, "the work failed during its capture");
    cudaGraphExec_t executable = nullptr;
    Check(cudaGraphInstantiate(&executable, graph.get(), 0), "instantiate a graph");
    *recording = new QuernRecording{{stream->gpu, executable}};
  });
}

QuernStatus EnqueueReplay(QuernStream* stream, QuernRecording* recording, QuernError* error) {
  return On(stream->gpu, error,
            [&] { Check(cudaGraphLaunch(recording->native, stream->native), "launch a graph"); });
}

}  // namespace

const QuernDeviceApi& GpuApi() {
  static constexpr QuernDeviceApi kApi{
      .struct_size = sizeof(kApi),
      .allocate = Allocate,
      .deallocate = Deallocate,
      .create_stream = CreateStream,
      .destroy_stream = DestroyStream,
      .enqueue_copy = EnqueueCopy,
      .create_event = CreateEvent,
      .destroy_event = Destroy<QuernEvent, cudaEventDestroy>,
      .enqueue_signal = EnqueueSignal,
      .enqueue_wait = EnqueueWait,
      .wait_for_event = WaitForEvent,
      .seconds_between = SecondsBetween,
      .enqueue_fill = EnqueueFill,
      .record = Record,
      .enqueue_replay = EnqueueReplay,
      .destroy_recording = Destroy<QuernRecording, cudaGraphExecDestroy>};
  return kApi;
}

}  // namespace quern::cuda
