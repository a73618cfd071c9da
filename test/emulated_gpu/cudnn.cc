// A stand-in for cuDNN's backend API, whose engines have the habits that the plugin must cope with.
#include <algorithm>

#include "test/emulated_gpu/controls.h"
#include "test/emulated_gpu/cudnn_descriptor.h"
#include "test/emulated_gpu/streams.h"

// NOLINTBEGIN(readability-identifier-naming, google-build-using-namespace): cuDNN's names.
using namespace quern::emulation;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

// In the order that the heuristic gives them.
enum Engine : int64_t {
  kDownConverting,
  kTensorCore,
  kUnsupported,
  kCompiled,
  kExact,
  kWinograd,
  kLosingNan
};

constexpr int64_t kWorkspaceBytes = 1000;

CudnnDescriptor& Cast(const void* descriptor) {
  return *static_cast<CudnnDescriptor*>(const_cast<void*>(descriptor));
}

size_t WidthOf(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                 type == CUDNN_TYPE_HANDLE
             ? 8
             : 4;
}

CudnnDescriptor Configuration(const CudnnDescriptor& graph, Engine index) {
  CudnnDescriptor engine{
      CUDNN_BACKEND_ENGINE_DESCRIPTOR, {}, {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph}}}};
  engine.Put<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {index});
  std::vector<cudnnBackendNumericalNote_t> numerical;
  if (index == kDownConverting) numerical = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS};
  if (index == kTensorCore)
    numerical = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
  if (index == kWinograd) numerical = {CUDNN_NUMERICAL_NOTE_WINOGRAD};
  if (index != kLosingNan) numerical.push_back(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP);
  engine.Put(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, numerical);
  engine.Put(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
             std::vector(index == kCompiled ? 1 : 0, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
  CudnnDescriptor knob{CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR};
  knob.Put(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, std::vector{CUDNN_KNOB_TYPE_TILE_SIZE});
  knob.Put<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, {7});
  CudnnDescriptor configuration{
      CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
      {},
      {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}}, {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, {knob}}}};
  configuration.Put<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, {kWorkspaceBytes});
  return configuration;
}

cudnnStatus_t Suggest(CudnnDescriptor& heuristic) {
  const CudnnDescriptor& graph = heuristic.Linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const std::vector<CudnnDescriptor>& operations = graph.links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  if (operations.size() > 1 &&
      operations[0].type != CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
    return CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN;
  const bool fallback =
      heuristic.One<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK;
  for (Engine engine :
       {kDownConverting, kTensorCore, kUnsupported, kCompiled, kExact, kWinograd, kLosingNan}) {
    if (engine == kLosingNan && operations.size() == 1) continue;
    if (!fallback || engine == kExact)
      heuristic.links[CUDNN_ATTR_ENGINEHEUR_RESULTS].push_back(Configuration(graph, engine));
  }
  return CUDNN_STATUS_SUCCESS;
}

const CudnnDescriptor& EngineOf(const CudnnDescriptor& plan) {
  return plan.Linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).Linked(CUDNN_ATTR_ENGINECFG_ENGINE);
}

}  // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "refused"; }
void cudnnGetLastErrorString(char* /*message*/, size_t /*size*/) {}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  Require(CurrentGpu() != nullptr && !IsCapturing(),
          "started cuDNN with no GPU selected, or during a capture");
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new CudnnDescriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &Cast(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
    Cast(descriptor).values[name].assign(static_cast<const char*>(elements), count * WidthOf(type));
  for (int64_t i = 0; i < count && type == CUDNN_TYPE_BACKEND_DESCRIPTOR; ++i)
    Cast(descriptor).links[name].push_back(Cast(static_cast<void* const*>(elements)[i]));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t most,
                                       int64_t* count, void* elements) {
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    *count = static_cast<int64_t>(
        Cast(descriptor).values.at(name).copy(static_cast<char*>(elements), most * WidthOf(type)) /
        WidthOf(type));
    return CUDNN_STATUS_SUCCESS;
  }
  const std::vector<CudnnDescriptor>& linked = Cast(descriptor).links.at(name);
  *count = std::ssize(linked);
  for (int64_t i = 0; i < std::min(most, *count); ++i)
    Cast(static_cast<void**>(elements)[i]) = linked[i];
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  CudnnDescriptor& own = Cast(descriptor);
  if (own.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) return Suggest(own);
  if (own.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  own.Put<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, {kWorkspaceBytes});
  return EngineOf(own).One<Engine>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == kUnsupported
             ? CUDNN_STATUS_NOT_SUPPORTED
             : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t arguments) {
  const CudnnDescriptor &engine = EngineOf(Cast(plan)), &pack = Cast(arguments);
  const auto index = engine.One<Engine>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  Require(index != kDownConverting, "ran an engine that narrows float32");
  Require(index != kWinograd, "ran an engine that mixes the windows of a tile");
  std::map<int64_t, void*> tensors;
  for (size_t i = 0; const int64_t id : pack.All<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS))
    tensors[id] = pack.All<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(i++);
  const auto run = [=, graph = engine.Linked(CUDNN_ATTR_ENGINE_OPERATION_GRAPH),
                    workspace = pack.One<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
    std::memset(workspace, 0xFF, kWorkspaceBytes);
    EvaluateCudnnGraph(graph, tensors,
                       {.tf32 = index == kTensorCore,
                        .ignores_upper_clip = index != kCompiled,
                        .loses_nan = index == kLosingNan});
  };
  return EnqueueKernel(handle->stream, index == kCompiled ? 1e-5 : 3e-4, run) == cudaSuccess
             ? CUDNN_STATUS_SUCCESS
             : CUDNN_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-identifier-naming, google-build-using-namespace)
