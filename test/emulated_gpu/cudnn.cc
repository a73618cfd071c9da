// A stand-in for cuDNN's backend API, whose engines have the habits that the plugin must cope with.
#include <algorithm>

#include "plugins/cuda/cudnn/target.h"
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

const CudnnDescriptor& InputOf(const CudnnDescriptor& convolution) {
  return convolution.Linked(convolution.type ==
                                    CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
                                ? CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X
                                : CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY);
}

void AddNotes(CudnnDescriptor& engine) {
  const auto index = engine.One<Engine>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  std::vector<cudnnBackendNumericalNote_t> numerical;
  if (index == kDownConverting) numerical = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS};
  if (index == kTensorCore)
    numerical = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
  if (index == kWinograd) numerical = {CUDNN_NUMERICAL_NOTE_WINOGRAD};
  if (index == kCompiled) numerical = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
  // Few real engines promise it, though others may keep NaN too.
  if (index == kExact) numerical = {CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP};
  engine.Put(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, numerical);
  engine.Put(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
             std::vector(index == kCompiled ? 1 : 0, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
}

// What the real library has no engine for. real_cudnn_test.cc holds this to it.
bool IsRefused(const std::vector<CudnnDescriptor>& operations) {
  const CudnnDescriptor& first = operations[0];
  if (first.type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR) {
    const auto last_extent = [&](cudnnBackendAttributeName_t name) {
      return first.Linked(name).All<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS).back();
    };
    const int64_t depth = last_extent(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC);
    return depth % 8 != 0 || depth > 128 ||
           depth != last_extent(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC);
  }
  if (operations.size() == 1) return false;
  if (first.type != CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) return true;
  const auto is_addition = [](const CudnnDescriptor& operation) {
    return operation.links.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
  };
  if (InputOf(first).One<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_INT8)
    return false;
  const CudnnDescriptor& last =
      operations.back().Linked(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  return last.values.contains(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP) ||
         std::ranges::none_of(operations, is_addition);
}

std::vector<Engine> EnginesFor(const CudnnDescriptor& graph) {
  const std::vector<CudnnDescriptor>& operations = graph.links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  if (IsRefused(operations)) return {};
  if (operations[0].type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR) return {kCompiled};
  if (InputOf(operations[0]).One<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_INT8)
    return {operations.size() > 1 ? kCompiled : kExact};
  std::vector engines = {kDownConverting, kTensorCore, kUnsupported, kCompiled, kExact, kWinograd};
  if (operations.size() > 1) engines.push_back(kLosingNan);
  return engines;
}

int64_t WorkspaceBytes(const CudnnDescriptor& engine) {
  const CudnnDescriptor& first =
      engine.Linked(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).Linked(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  if (!FileExists("transposes") || first.type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
    return kWorkspaceBytes;
  return InputOf(first).All<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)[1] == 1 ? 32 << 20
                                                                        : kWorkspaceBytes;
}

CudnnDescriptor Configuration(const CudnnDescriptor& graph, Engine index) {
  CudnnDescriptor engine{
      CUDNN_BACKEND_ENGINE_DESCRIPTOR, {}, {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph}}}};
  engine.Put<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {index});
  AddNotes(engine);
  CudnnDescriptor knob{CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR};
  knob.Put(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, std::vector{CUDNN_KNOB_TYPE_TILE_SIZE});
  knob.Put<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, {7});
  CudnnDescriptor configuration{
      CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
      {},
      {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}}, {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, {knob}}}};
  configuration.Put<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, {WorkspaceBytes(engine)});
  return configuration;
}

cudnnStatus_t Suggest(CudnnDescriptor& heuristic) {
  const CudnnDescriptor& graph = heuristic.Linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  Trace("- - heuristic");
  const bool fallback =
      heuristic.One<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK;
  std::vector<CudnnDescriptor>& results = heuristic.links[CUDNN_ATTR_ENGINEHEUR_RESULTS];
  for (Engine engine : EnginesFor(graph)) {
    if (!fallback || engine == kExact || engine == kCompiled)
      results.push_back(Configuration(graph, engine));
  }
  return results.empty() ? CUDNN_STATUS_NOT_SUPPORTED_GRAPH_PATTERN : CUDNN_STATUS_SUCCESS;
}

const CudnnDescriptor& EngineOf(const CudnnDescriptor& plan) {
  return plan.Linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).Linked(CUDNN_ATTR_ENGINECFG_ENGINE);
}

}  // namespace

std::optional<quern::cuda::Descriptor> quern::cuda::Target::Described() { return std::nullopt; }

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
  if (own.type == CUDNN_BACKEND_ENGINE_DESCRIPTOR) {
    AddNotes(own);
    const std::vector<Engine> engines = EnginesFor(own.Linked(CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
    if (std::ranges::count(engines, own.One<Engine>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)) == 0)
      return CUDNN_STATUS_NOT_SUPPORTED;
  }
  if (own.type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
    own.Put<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
                     {WorkspaceBytes(own.Linked(CUDNN_ATTR_ENGINECFG_ENGINE))});
  if (own.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  own.Put<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, {WorkspaceBytes(EngineOf(own))});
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
  const CudnnDescriptor& graph = engine.Linked(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
  if (FileExists("no-fused-runs") && graph.links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).size() > 1)
    return CUDNN_STATUS_EXECUTION_FAILED;
  std::map<int64_t, void*> tensors;
  for (size_t i = 0; const int64_t id : pack.All<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS))
    tensors[id] = pack.All<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(i++);
  // A tensor that is passed by value lies in the host's memory, and is read at once.
  const CudnnDescriptor& first = graph.Linked(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const bool attends = first.type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR;
  const float scale =
      attends
          ? *static_cast<float*>(tensors.at(first.Linked(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC)
                                                .One<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)))
          : 0;
  const auto run = [=, workspace = pack.One<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
    std::memset(workspace, 0xFF, kWorkspaceBytes);
    if (attends) return EvaluateCudnnAttention(first, tensors, scale);
    EvaluateCudnnGraph(
        graph, tensors,
        {.tf32 = index == kTensorCore || index == kCompiled, .loses_nan = index == kLosingNan});
  };
  return EnqueueKernel(handle->stream, index == kCompiled ? 1e-5 : 3e-4, run) == cudaSuccess
             ? CUDNN_STATUS_SUCCESS
             : CUDNN_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-identifier-naming, google-build-using-namespace)
