// The part of the CUDA runtime that the plugin calls.
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

#include "test/emulated_gpu/blocks.h"
#include "test/emulated_gpu/controls.h"
#include "test/emulated_gpu/device_code.h"
#include "test/emulated_gpu/streams.h"

// NOLINTBEGIN(readability-identifier-naming, google-build-using-namespace): CUDA's names.
using namespace quern::emulation;

struct CUevent_st {
  cudaStream_t stream = nullptr;
  size_t position = 0;
  std::shared_ptr<double> seconds;
};
struct CUgraph_st {
  std::vector<Task> tasks;
};
struct CUgraphExec_st {
  std::vector<Task> tasks;
};

namespace {

std::array<Gpu, 8> gpus;
std::mutex pinned_mutex;
std::map<const char*, size_t> pinned;

Gpu& Selected() {
  Require(CurrentGpu() != nullptr, "no GPU is selected");
  Require(!IsCapturing(), "allocated or freed during a capture");
  return *CurrentGpu();
}

bool IsPinned(const void* memory) {
  const std::scoped_lock lock(pinned_mutex);
  const auto after = pinned.upper_bound(static_cast<const char*>(memory));
  return after != pinned.begin() && memory < std::prev(after)->first + std::prev(after)->second;
}

template <typename T>
cudaError_t Delete(T* object) {
  delete object;
  return cudaSuccess;
}

}  // namespace

cudaError_t quern::emulation::LaunchKernel(const cudaLaunchConfig_t& config,
                                           std::function<void()> thread, const char* name) {
  const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024)
    return cudaErrorInvalidConfiguration;
  return EnqueueKernel(
      config.stream, 3e-4 + blocks * 1e-6,
      [blocks, threads, thread = std::move(thread)] { RunGrid(blocks, threads, thread); }, name);
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (Setting("QUERN_EMULATED_DRIVER", CUDART_VERSION) < CUDART_VERSION)
    return cudaErrorInsufficientDriver;
  *count = static_cast<int>(Setting("QUERN_EMULATED_GPUS", 1));
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  gpus.at(device).index = device;
  std::snprintf(properties->name, sizeof(properties->name), "Emulated GPU");
  properties->uuid.bytes[0] = static_cast<char>(device);
  properties->major = 9;
  properties->multiProcessorCount = 1;
  properties->totalGlobalMem = 1 << 30;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = static_cast<int>(Setting("QUERN_EMULATED_DRIVER", CUDART_VERSION));
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  CurrentGpu() = &gpus.at(device);
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorIllegalAddress) return "an illegal memory access was encountered";
  if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "refused";
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  if (Selected().lost) return cudaErrorIllegalAddress;
  *memory = Selected().memory.Allocate(bytes);
  return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

// Unlike CUDA's, it waits for nothing, so that memory freed too soon shows.
cudaError_t cudaFree(void* memory) {
  Selected().memory.Free(memory);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  if (Selected().lost) return cudaErrorIllegalAddress;
  const std::scoped_lock lock(pinned_mutex);
  *memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  pinned[static_cast<char*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  const std::scoped_lock lock(pinned_mutex);
  pinned.erase(static_cast<char*>(memory));
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToDevice) {
    const auto move = [=](Memory::Access& memory) {
      memory.Open(from, bytes);
      memory.Open(to, bytes);
      std::memcpy(to, from, bytes);
    };
    return Enqueue(stream, "copy", {{move, 1e-5}});
  }
  const bool upload = kind == cudaMemcpyHostToDevice;
  Require(upload || (kind == cudaMemcpyDeviceToHost && IsPinned(to)),
          "a copy of a kind that is not emulated");
  // Pageable memory is read at once, and pinned memory only when the copy runs.
  std::optional<std::string> staged;
  if (upload && !IsPinned(from)) staged.emplace(static_cast<const char*>(from), bytes);
  const auto copy = [=](Memory::Access& memory) {
    memory.Open(upload ? to : from, bytes);
    std::memcpy(to, staged ? staged->data() : from, bytes);
  };
  return Enqueue(stream, upload ? "upload" : "download", {{copy, 1e-5}});
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  const auto fill = [=](Memory::Access& memory) {
    memory.Open(to, bytes);
    std::memset(to, value, bytes);
  };
  return Enqueue(stream, "fill", {{fill, 1e-5}});
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st{Selected(), Selected().streams_created++};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Require(stream->waiting.empty() || stream->gpu.lost, "nothing waited for a stream's last work");
  return Delete(stream);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return Delete(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Require(!IsCapturing(), "recorded an event during a capture");
  *event = {stream, stream->enqueued + 1, std::make_shared<double>(-1)};
  const auto stamp = [stream, seconds = event->seconds](Memory::Access&) {
    *seconds = stream->clock;
  };
  return Enqueue(stream, "event", {{stamp, 0}});
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event->stream != nullptr ? Drain(event->stream, event->position) : cudaSuccess;
}

// At once, which is early but in order.
cudaError_t cudaStreamWaitEvent(cudaStream_t /*stream*/, cudaEvent_t event, unsigned /*flags*/) {
  return cudaEventSynchronize(event);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (*start->seconds < 0 || *end->seconds < 0) return cudaErrorNotReady;
  *milliseconds = static_cast<float>((*end->seconds - *start->seconds) * 1e3);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->captured.emplace();
  IsCapturing() = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  IsCapturing() = false;
  std::vector<Task> tasks = *std::exchange(stream->captured, {});
  if (FileExists("no-capture")) return cudaErrorStreamCaptureInvalidated;
  *graph = new CUgraph_st{std::move(tasks)};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{graph->tasks};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return Enqueue(stream, "replay", executable->tasks);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return Delete(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return Delete(executable); }
// NOLINTEND(readability-identifier-naming, google-build-using-namespace)
