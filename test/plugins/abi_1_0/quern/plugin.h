/* The plugin header of ABI 1.0, without its comments. Never edit it. */
#ifndef QUERN_PLUGINS_ABI_PLUGIN_H_
#define QUERN_PLUGINS_ABI_PLUGIN_H_
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif
#define QUERN_ABI_MAJOR 1
#define QUERN_ABI_MINOR 0
typedef int32_t QuernStatus;
enum {
  QUERN_OK = 0,
  QUERN_INVALID_ARGUMENT = 3,
  QUERN_NOT_FOUND = 5,
  QUERN_RESOURCE_EXHAUSTED = 8,
  QUERN_UNIMPLEMENTED = 12,
  QUERN_INTERNAL = 13,
  QUERN_UNAVAILABLE = 14
};
typedef struct QuernError {
  size_t struct_size;
  uint32_t device_lost;
  char message[508];
} QuernError;
typedef int32_t QuernDataType;
enum {
  QUERN_FLOAT32 = 1,
  QUERN_UINT8 = 2,
  QUERN_INT8 = 3,
  QUERN_UINT16 = 4,
  QUERN_INT16 = 5,
  QUERN_INT32 = 6,
  QUERN_INT64 = 7,
  QUERN_BOOL = 9,
  QUERN_FLOAT16 = 10,
  QUERN_FLOAT64 = 11,
  QUERN_UINT32 = 12,
  QUERN_UINT64 = 13,
  QUERN_BFLOAT16 = 16
};
#define QUERN_MAX_RANK 8
enum { QUERN_TENSOR_CONSTANT = 1 };
typedef struct QuernTensor {
  size_t struct_size;
  QuernDataType data_type;
  uint32_t flags;
  size_t rank;
  const int64_t* shape;
  const int64_t* strides;
  float scale;
  int32_t zero_point;
  uint32_t alignment;
} QuernTensor;
typedef int32_t QuernAttributeType;
enum { QUERN_ATTRIBUTE_INTS = 1, QUERN_ATTRIBUTE_FLOATS = 2, QUERN_ATTRIBUTE_TEXT = 3 };
typedef struct QuernAttribute {
  size_t struct_size;
  const char* name;
  QuernAttributeType type;
  size_t count;
  const void* values;
} QuernAttribute;
typedef struct QuernOperator {
  size_t struct_size;
  const char* name;
  uint32_t version;
  size_t attribute_count;
  const QuernAttribute* const* attributes;
  size_t input_count;
  const uint32_t* inputs;
  size_t output_count;
  const uint32_t* outputs;
} QuernOperator;
typedef struct QuernProblem {
  size_t struct_size;
  size_t operator_count;
  const QuernOperator* const* operators;
  size_t tensor_count;
  const QuernTensor* const* tensors;
  size_t input_count;
  size_t output_count;
  uint32_t worker_count;
} QuernProblem;
typedef struct QuernOutputType {
  size_t struct_size;
  QuernDataType data_type;
  size_t rank;
  int64_t shape[QUERN_MAX_RANK];
} QuernOutputType;
typedef struct QuernOperatorInfo {
  size_t struct_size;
  const char* name;
  uint32_t version;
  size_t min_inputs;
  size_t max_inputs;
  size_t attribute_count;
  const QuernAttribute* const* attributes;
  QuernStatus (*infer)(const QuernOperator* node, const QuernTensor* const* inputs,
                       QuernOutputType* output, QuernError*);
} QuernOperatorInfo;
typedef int32_t QuernCategory;
enum {
  QUERN_CATEGORY_NAIVE = 1,
  QUERN_CATEGORY_DIRECT = 2,
  QUERN_CATEGORY_IM2COL = 3,
  QUERN_CATEGORY_WINOGRAD = 4,
  QUERN_CATEGORY_MATMUL = 5
};
enum {
  QUERN_ALGORITHM_REPRODUCIBLE = 1,
  QUERN_ALGORITHM_NAIVE = 2,
  QUERN_ALGORITHM_USABLE_DEPENDS_ON_SHAPE = 4,
  QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH = 8,
  QUERN_ALGORITHM_REDUCED_PRECISION = 16,
  QUERN_ALGORITHM_CAPTURABLE = 32
};
#define QUERN_ALIGNMENT 64
typedef struct QuernCandidate {
  size_t struct_size;
  const char* name;
  QuernCategory category;
  uint32_t attributes;
  const char* unusable_reason;
  double estimated_seconds;
  uint64_t workspace_bytes;
  uint64_t packed_bytes;
  uint64_t packed_inputs;
  const char* packing;
  uint64_t overwritable_inputs;
} QuernCandidate;
typedef struct QuernPlugin QuernPlugin;
typedef struct QuernDevice QuernDevice;
typedef struct QuernStream QuernStream;
typedef struct QuernEvent QuernEvent;
typedef struct QuernRecording QuernRecording;
typedef struct QuernKernel QuernKernel;
typedef void (*QuernTask)(void* closure, int64_t index, uint32_t worker);
typedef struct QuernCall {
  size_t struct_size;
  void* const* tensors;
  void* packed;
  void* workspace;
  void* native_stream;
  void* host;
  void (*parallel_for)(void* host, int64_t count, QuernTask task, void* closure);
  void* (*allocate_output)(void* host, size_t output, size_t rank, const int64_t* shape);
} QuernCall;
typedef int32_t QuernMemoryKind;
enum { QUERN_MEMORY_DEVICE = 1, QUERN_MEMORY_PINNED_HOST = 2 };
typedef int32_t (*QuernWork)(void* closure);
typedef struct QuernDeviceApi {
  size_t struct_size;
  QuernStatus (*allocate)(QuernDevice*, QuernMemoryKind, uint64_t bytes, void** memory,
                          QuernError*);
  void (*deallocate)(QuernDevice*, QuernMemoryKind, void* memory);
  QuernStatus (*create_stream)(QuernDevice*, QuernStream** stream, void** native, QuernError*);
  void (*destroy_stream)(QuernStream*);
  QuernStatus (*enqueue_copy)(QuernStream*, void* to, QuernMemoryKind to_kind, const void* from,
                              QuernMemoryKind from_kind, uint64_t bytes, QuernError*);
  QuernStatus (*create_event)(QuernDevice*, QuernEvent** event, QuernError*);
  void (*destroy_event)(QuernEvent*);
  QuernStatus (*enqueue_signal)(QuernStream*, QuernEvent*, QuernError*);
  QuernStatus (*enqueue_wait)(QuernStream*, QuernEvent*, QuernError*);
  QuernStatus (*wait_for_event)(QuernEvent*, QuernError*);
  QuernStatus (*seconds_between)(QuernEvent* start, QuernEvent* end, double* seconds, QuernError*);
  QuernStatus (*enqueue_fill)(QuernStream*, void* memory, uint8_t value, uint64_t bytes,
                              QuernError*);
  QuernStatus (*record)(QuernStream*, QuernWork work, void* closure, QuernRecording** recording,
                        QuernError*);
  QuernStatus (*enqueue_replay)(QuernStream*, QuernRecording*, QuernError*);
  void (*destroy_recording)(QuernRecording*);
} QuernDeviceApi;
#define QUERN_DEVICE_KIND_CPU "cpu"
typedef struct QuernDeviceInfo {
  size_t struct_size;
  const char* kind;
  const char* uuid;
  const char* description;
  QuernDevice* device;
  const QuernDeviceApi* api;
  uint64_t memory_bytes;
} QuernDeviceInfo;
typedef int32_t QuernLogLevel;
enum { QUERN_LOG_DEBUG = 1, QUERN_LOG_INFO = 2, QUERN_LOG_WARNING = 3, QUERN_LOG_ERROR = 4 };
typedef struct QuernHostApi {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  void (*log)(QuernLogLevel, const char* message);
} QuernHostApi;
typedef void (*QuernDeviceSink)(void* sink_data, const QuernDeviceInfo*);
typedef void (*QuernCandidateSink)(void* sink_data, const QuernCandidate*);
typedef struct QuernPluginApi {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  const char* name;
  QuernStatus (*open)(QuernPlugin** plugin, QuernError*);
  void (*close)(QuernPlugin*);
  QuernStatus (*list_devices)(QuernPlugin*, QuernDeviceSink, void* sink_data, QuernError*);
  QuernStatus (*list_candidates)(QuernPlugin*, QuernDevice*, const QuernProblem*,
                                 QuernCandidateSink, void* sink_data, QuernError*);
  QuernStatus (*create_kernel)(QuernPlugin*, QuernDevice*, const QuernProblem*,
                               const char* candidate_name, QuernKernel** kernel, QuernError*);
  void (*destroy_kernel)(QuernKernel*);
  QuernStatus (*pack_weights)(const QuernKernel*, const QuernCall*, QuernError*);
  QuernStatus (*run)(const QuernKernel*, const QuernCall*, QuernError*);
  size_t operator_count;
  const QuernOperatorInfo* const* operators;
} QuernPluginApi;
const QuernPluginApi* quern_plugin_query(const QuernHostApi* host);
#ifdef __cplusplus
}
#endif
#endif
