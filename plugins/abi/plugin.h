/* The Quern plugin ABI. This header stands alone and is valid C99 and C++.
 *
 * A plugin is a shared object that exports one function, quern_plugin_query. The host then calls
 *
 *   open, list_devices
 *     list_candidates                      for each problem
 *     create_kernel, pack_weights          for the candidates that it wants
 *     run                                  any number of times
 *     destroy_kernel
 *   close                                  the object is never unloaded
 *
 * Versions. Majors must match. A minor only appends members, so each struct starts with its size:
 * accept any that reaches the 1.0 size, and read a later member only if it lies within. Arrays of
 * such structs are arrays of pointers.
 *
 * Ownership. Whoever allocates frees. A pointer passed to a function is valid until that function
 * returns, unless its comment says more. No exception may cross this boundary.
 *
 * Threads. Any thread may make any call, and calls may overlap, except on one stream. A plugin
 * starts no threads of its own.
 */
#ifndef QUERN_PLUGINS_ABI_PLUGIN_H_
#define QUERN_PLUGINS_ABI_PLUGIN_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QUERN_ABI_MAJOR 1
#define QUERN_ABI_MINOR 3

/* ---- Errors ---- */

/* Abseil's and gRPC's numbers. */
typedef int32_t QuernStatus;
enum {
  QUERN_OK = 0,
  QUERN_CANCELLED = 1,
  QUERN_INVALID_ARGUMENT = 3,
  QUERN_NOT_FOUND = 5,
  QUERN_RESOURCE_EXHAUSTED = 8,
  QUERN_UNIMPLEMENTED = 12,
  QUERN_INTERNAL = 13,
  QUERN_UNAVAILABLE = 14
};

/* Owned by the caller. A call that fails fills it in. */
typedef struct QuernError {
  size_t struct_size;
  /* Nonzero if the device is beyond use until the process restarts. */
  uint32_t device_lost;
  /* Terminated by a zero byte. */
  char message[508];
} QuernError;

/* ---- Problems ---- */

/* The numbers of ONNX's TensorProto.DataType. */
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

enum {
  /* The same data in every run, which an algorithm may therefore pack. */
  QUERN_TENSOR_CONSTANT = 1
};

/* Shapes are logical: an image is always [N, C, H, W], and its strides say whether channels lie
 * last in memory. Touch nothing but the elements: what lies between and after them belongs to
 * other tensors. */
typedef struct QuernTensor {
  size_t struct_size;
  QuernDataType data_type;
  uint32_t flags;
  size_t rank;
  /* An output whose size depends on the data has an extent of -1; see allocate_output. */
  const int64_t* shape;
  /* In elements. That of an axis of extent 1 is 0, and only inputs have 0 on longer axes. Only
   * the input of a Copy has negative ones. */
  const int64_t* strides;
  /* If the scale is not 0, an element stands for (stored - zero_point) * scale. */
  float scale;
  int32_t zero_point;
  /* Of the first element, in bytes: at most 16, and on the CPU only the element's size. */
  uint32_t alignment;
} QuernTensor;

typedef int32_t QuernAttributeType;
enum { QUERN_ATTRIBUTE_INTS = 1, QUERN_ATTRIBUTE_FLOATS = 2, QUERN_ATTRIBUTE_TEXT = 3 };

typedef struct QuernAttribute {
  size_t struct_size;
  const char* name;
  QuernAttributeType type;
  /* `values` holds this many int64_t, double or char. A single number is a list of one. */
  size_t count;
  const void* values;
} QuernAttribute;

typedef struct QuernOperator {
  size_t struct_size;
  const char* name;
  uint32_t version;
  /* Sorted by name, with defaults filled in. A plugin must refuse an operator that has an
   * attribute or version it does not know: ignoring one would corrupt results. */
  size_t attribute_count;
  const QuernAttribute* const* attributes;
  /* Indices into the problem's tensors. */
  size_t input_count;
  const uint32_t* inputs;
  size_t output_count;
  const uint32_t* outputs;
} QuernOperator;

/* One operator, or several in execution order for one kernel to run fused. The host has checked
 * types, shapes and attributes against the operators' declarations, and some output has elements.
 */
typedef struct QuernProblem {
  size_t struct_size;
  size_t operator_count;
  const QuernOperator* const* operators;
  /* The inputs, then the outputs, then those passed between the operators, which have no memory. */
  size_t tensor_count;
  const QuernTensor* const* tensors;
  size_t input_count;
  size_t output_count;
  /* Every worker index that parallel_for passes is below this. */
  uint32_t worker_count;
} QuernProblem;

/* ---- A plugin's own operators ---- */

/* What a shape rule fills in. */
typedef struct QuernOutputType {
  size_t struct_size;
  QuernDataType data_type;
  size_t rank;
  int64_t shape[QUERN_MAX_RANK];
} QuernOutputType;

/* An operator with one output, which depends on nothing but its inputs and attributes. Its problems
 * arrive like any others. */
typedef struct QuernOperatorInfo {
  size_t struct_size;
  /* An ONNX node's domain, a dot, and its type: "com.example.Shuffle". */
  const char* name;
  uint32_t version;
  size_t min_inputs;
  size_t max_inputs;
  /* Each with its default, which also gives the type. A default of one number admits only one
   * number. Text is its choices, separated by '|', and the first is the default. */
  size_t attribute_count;
  const QuernAttribute* const* attributes;
  /* The shape rule, which refuses whatever the operator cannot take. `inputs` has the node's inputs
   * in order, with NULL strides. An extent that requests will decide is -1: give -1 for the extents
   * that depend on it, and the rule is asked again once it is known. */
  QuernStatus (*infer)(const QuernOperator* node, const QuernTensor* const* inputs,
                       QuernOutputType* output, QuernError*);
} QuernOperatorInfo;

/* ---- Algorithms ---- */

typedef int32_t QuernCategory;
enum {
  QUERN_CATEGORY_NAIVE = 1,
  QUERN_CATEGORY_DIRECT = 2,
  QUERN_CATEGORY_IM2COL = 3,
  QUERN_CATEGORY_WINOGRAD = 4,
  QUERN_CATEGORY_MATMUL = 5
};

enum {
  /* The same inputs give the same bits. */
  QUERN_ALGORITHM_REPRODUCIBLE = 1,
  /* The reference that the tuner holds other candidates' answers against. */
  QUERN_ALGORITHM_NAIVE = 2,
  /* It may be unusable at another batch size. */
  QUERN_ALGORITHM_USABLE_DEPENDS_ON_SHAPE = 4,
  /* A sample's bits may depend on the batch that it rides in. */
  QUERN_ALGORITHM_ACCURACY_DEPENDS_ON_BATCH = 8,
  /* It computes with fewer bits than the tensors have, and errs no more than TF32 does. */
  QUERN_ALGORITHM_REDUCED_PRECISION = 16,
  /* `run` never allocates, synchronises or varies its launches. */
  QUERN_ALGORITHM_CAPTURABLE = 32,
  /* Since 1.1, and only beside REDUCED_PRECISION: it may err as much as bfloat16 does. */
  QUERN_ALGORITHM_BFLOAT16 = 64
};

enum {
  /* The packed weights hold no addresses, so the host may store them for a later process that has
   * the same build of the plugin. */
  QUERN_CANDIDATE_PORTABLE_PACKING = 1,
  /* It can run these layers as one, but expects them to be no slower apart. The host joins them
   * only if timing shows otherwise. */
  QUERN_CANDIDATE_PREFERS_PARTS = 2,
  /* Since 1.3, and only with an estimate of 0: nothing but running it can tell whether NaN in its
   * first input reaches its output. A trial then checks that too. */
  QUERN_CANDIDATE_MAY_LOSE_NAN = 4
};

/* Of workspaces and packed weights, in bytes. */
#define QUERN_ALIGNMENT 64

typedef struct QuernCandidate {
  size_t struct_size;
  /* Unique for the problem and stable across processes: caches and users' pins store it. */
  const char* name;
  QuernCategory category;
  uint32_t attributes;
  /* NULL if usable. Otherwise a phrase for users, and the members below mean nothing. Refusing
   * a tensor's strides is ordinary: the host then tries a dense copy. */
  const char* unusable_reason;
  /* A guess that ranks this plugin's candidates until they are timed. 0 ranks last, and such a
   * candidate may turn out unusable: create_kernel then gives QUERN_UNIMPLEMENTED. */
  double estimated_seconds;
  uint64_t workspace_bytes;
  /* Nonzero if the kernel needs pack_weights. */
  uint64_t packed_bytes;
  /* Bit i is set if packing reads constant input i. `run` then gets NULL for it. */
  uint64_t packed_inputs;
  /* Kernels with equal packings and equal packed inputs share their packed weights. */
  const char* packing;
  /* Bit i is set if output 0 may overwrite input i, given equal shapes and strides. */
  uint64_t overwritable_inputs;
  /* Since 1.1. Some of QUERN_CANDIDATE_*. */
  uint32_t flags;
} QuernCandidate;

typedef struct QuernPlugin QuernPlugin;
typedef struct QuernDevice QuernDevice;
typedef struct QuernStream QuernStream;
typedef struct QuernEvent QuernEvent;
typedef struct QuernRecording QuernRecording;
/* Immutable once created, so runs may overlap. Mutable state belongs to a stream. */
typedef struct QuernKernel QuernKernel;

typedef void (*QuernTask)(void* closure, int64_t index, uint32_t worker);

/* What the host lends to one call of pack_weights or run. */
typedef struct QuernCall {
  size_t struct_size;
  /* The first element of each input and then of each output, in the device's memory. For
   * pack_weights only the packed inputs are set. */
  void* const* tensors;
  /* pack_weights writes it and run reads it. */
  void* packed;
  /* Holds anything at the start of a run. NULL for pack_weights. */
  void* workspace;
  /* The device's own handle, such as a cudaStream_t. Work is only enqueued on it, and the host
   * keeps all memory alive until it completes. NULL on the CPU, where calls finish their work. */
  void* native_stream;

  /* The first argument of the functions below. */
  void* host;
  /* Calls `task` for each index in [0, count) and returns when all have. Neighbouring indices tend
   * to go to one worker, and no two running tasks have the same worker. Workers come and go between
   * tasks, and there may be only one, so tasks must not wait for each other. A nested call runs
   * inline. Workers keep subnormal floats, and a task that sets its thread to flush them must set
   * it back. Other devices than the CPU have one worker. */
  void (*parallel_for)(void* host, int64_t count, QuernTask task, void* closure);
  /* Returns dense memory for an output whose shape depends on the data, or NULL if the device's
   * budget refuses, which the host then reports. Call it once for each such output. Only the CPU
   * is given such problems. */
  void* (*allocate_output)(void* host, size_t output, size_t rank, const int64_t* shape);

  /* Since 1.2. Nonzero once nobody wants the result, and from then on. The call should then return
   * within a few milliseconds, and the host ignores its status and its outputs. Asking is cheap,
   * and tasks may ask too. The host may pause the caller here for a shorter run. */
  int32_t (*is_abandoned)(void* host);
  /* Since 1.2. As parallel_for, but once the call is abandoned it starts no more tasks and returns
   * nonzero. A nested call runs all its tasks and returns 0. */
  int32_t (*parallel_for_unless_abandoned)(void* host, int64_t count, QuernTask task,
                                           void* closure);
} QuernCall;

/* ---- Devices ---- */

typedef int32_t QuernMemoryKind;
enum { QUERN_MEMORY_DEVICE = 1, QUERN_MEMORY_PINNED_HOST = 2 };

/* Enqueues work, and returns nonzero if it failed to. */
typedef int32_t (*QuernWork)(void* closure);

/* Memory, streams and events of a device other than the CPU. Only deallocate may wait for the
 * whole device. Failures of enqueued work surface at wait_for_event. A kernel that has met bad
 * data, such as an index out of range, makes that give QUERN_INVALID_ARGUMENT once. */
typedef struct QuernDeviceApi {
  size_t struct_size;
  /* Aligned to at least QUERN_ALIGNMENT. */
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
  /* Blocks the calling thread. */
  QuernStatus (*wait_for_event)(QuernEvent*, QuernError*);
  QuernStatus (*seconds_between)(QuernEvent* start, QuernEvent* end, double* seconds, QuernError*);

  QuernStatus (*enqueue_fill)(QuernStream*, void* memory, uint8_t value, uint64_t bytes,
                              QuernError*);

  /* These three may be NULL together. `record` calls `work` on this thread, and keeps what that
   * enqueues on the stream instead of running it: fills, and runs of CAPTURABLE kernels. A replay
   * uses the same addresses and the same stream. */
  QuernStatus (*record)(QuernStream*, QuernWork work, void* closure, QuernRecording** recording,
                        QuernError*);
  QuernStatus (*enqueue_replay)(QuernStream*, QuernRecording*, QuernError*);
  void (*destroy_recording)(QuernRecording*);
} QuernDeviceApi;

#define QUERN_DEVICE_KIND_CPU "cpu"

/* Plugins that report the same kind and UUID serve the same device, and compete on it. */
typedef struct QuernDeviceInfo {
  size_t struct_size;
  const char* kind;
  /* Empty for the CPU. */
  const char* uuid;
  /* The instruction set or hardware, and the libraries' versions. Part of the cache's key. */
  const char* description;
  /* Passed back with each problem. Valid until close; may be NULL. */
  QuernDevice* device;
  /* Valid until close. One plugin provides a device; the others pass NULL and borrow its memory
   * and native streams. The host provides the CPU. */
  const QuernDeviceApi* api;
  uint64_t memory_bytes;
} QuernDeviceInfo;

/* ---- The two function tables ---- */

typedef int32_t QuernLogLevel;
enum { QUERN_LOG_DEBUG = 1, QUERN_LOG_INFO = 2, QUERN_LOG_WARNING = 3, QUERN_LOG_ERROR = 4 };

/* Valid for the life of the process. */
typedef struct QuernHostApi {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  void (*log)(QuernLogLevel, const char* message);
} QuernHostApi;

typedef void (*QuernDeviceSink)(void* sink_data, const QuernDeviceInfo*);
typedef void (*QuernCandidateSink)(void* sink_data, const QuernCandidate*);

/* Valid for the life of the process. Every function of 1.0 is required. */
typedef struct QuernPluginApi {
  /* These three keep their places in every major version. */
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  const char* name;

  /* QUERN_UNAVAILABLE means that the machine lacks the hardware or its driver. */
  QuernStatus (*open)(QuernPlugin** plugin, QuernError*);
  void (*close)(QuernPlugin*);
  QuernStatus (*list_devices)(QuernPlugin*, QuernDeviceSink, void* sink_data, QuernError*);

  /* Lists nothing for operators that the plugin does not know. */
  QuernStatus (*list_candidates)(QuernPlugin*, QuernDevice*, const QuernProblem*,
                                 QuernCandidateSink, void* sink_data, QuernError*);
  QuernStatus (*create_kernel)(QuernPlugin*, QuernDevice*, const QuernProblem*,
                               const char* candidate_name, QuernKernel** kernel, QuernError*);
  void (*destroy_kernel)(QuernKernel*);
  QuernStatus (*pack_weights)(const QuernKernel*, const QuernCall*, QuernError*);
  QuernStatus (*run)(const QuernKernel*, const QuernCall*, QuernError*);

  /* The operators that it adds to Quern's. */
  size_t operator_count;
  const QuernOperatorInfo* const* operators;

  /* Since 1.1, and may be NULL. As create_kernel, but it first gives the sink that candidate, as
   * list_candidates would. The host calls it for a new shape whose algorithm it has chosen already,
   * and otherwise calls those two. QUERN_NOT_FOUND means that the candidate is not usable. */
  QuernStatus (*describe_and_create_kernel)(QuernPlugin*, QuernDevice*, const QuernProblem*,
                                            const char* candidate_name, QuernCandidateSink,
                                            void* sink_data, QuernKernel** kernel, QuernError*);
} QuernPluginApi;

/* The one exported symbol. It only returns the table; the host checks the version. */
const QuernPluginApi* quern_plugin_query(const QuernHostApi* host);

#ifdef __cplusplus
}
#endif

#endif /* QUERN_PLUGINS_ABI_PLUGIN_H_ */
