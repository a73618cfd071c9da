/* A whole plugin in plain C. It adds an algorithm for Quern's Softmax, and an operator of its own,
 * com.example.Stretch, which repeats each element along the last axis `times` times.
 *
 *   cc -std=c99 -O2 -shared -fPIC -I dist/include example.c -o libexample.so -lm
 */
#include <math.h>
#include <quern/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STRETCH "com.example.Stretch"

static QuernStatus Fail(QuernError* error, QuernStatus code, const char* message) {
  snprintf(error->message, sizeof(error->message), "%s", message);
  return code;
}

/* Both operators have one attribute, which is one integer. */
static int64_t OnlyAttribute(const QuernOperator* op) {
  return *(const int64_t*)op->attributes[0]->values;
}

/* ---- The new operator ---- */

static QuernStatus InferStretch(const QuernOperator* node, const QuernTensor* const* inputs,
                                QuernOutputType* output, QuernError* error) {
  const QuernTensor* x = inputs[0];
  const int64_t times = OnlyAttribute(node);
  if (x->data_type != QUERN_FLOAT32 || x->rank == 0)
    return Fail(error, QUERN_INVALID_ARGUMENT, "expected float32 with at least one axis");
  if (times < 1 || times > 1024)
    return Fail(error, QUERN_INVALID_ARGUMENT, "expected `times` from 1 to 1024");
  output->data_type = QUERN_FLOAT32;
  output->rank = x->rank;
  memcpy(output->shape, x->shape, x->rank * sizeof(int64_t));
  int64_t* last = &output->shape[x->rank - 1];
  if (*last != -1) *last *= times;
  return QUERN_OK;
}

static const int64_t kDefaultTimes = 2;
static const QuernAttribute kTimes = {sizeof(kTimes), "times", QUERN_ATTRIBUTE_INTS, 1,
                                      &kDefaultTimes};
static const QuernAttribute* const kStretchAttributes[] = {&kTimes};
static const QuernOperatorInfo kStretch = {.struct_size = sizeof(kStretch),
                                           .name = STRETCH,
                                           .version = 1,
                                           .min_inputs = 1,
                                           .max_inputs = 1,
                                           .attribute_count = 1,
                                           .attributes = kStretchAttributes,
                                           .infer = InferStretch};
static const QuernOperatorInfo* const kOperators[] = {&kStretch};

/* ---- The kernels ---- */

/* The input is [outer, length, inner], and each outer index is a task. */
struct QuernKernel {
  QuernTask task;
  int64_t outer, length, inner, times;
};

typedef struct Work {
  const QuernKernel* kernel;
  const float* x;
  float* y;
} Work;

static void Stretch(void* closure, int64_t row, uint32_t worker) {
  const Work* work = closure;
  const QuernKernel* k = work->kernel;
  const int64_t length = k->length * k->times;
  for (int64_t i = row * length; i < (row + 1) * length; ++i) work->y[i] = work->x[i / k->times];
}

static void Softmax(void* closure, int64_t outer, uint32_t worker) {
  const Work* work = closure;
  const int64_t step = work->kernel->inner, end = work->kernel->length * step;
  const float* x = work->x + outer * end;
  float* y = work->y + outer * end;
  for (int64_t first = 0; first < step; ++first) {
    float largest = -INFINITY;
    double sum = 0;
    for (int64_t i = first; i < end; i += step) largest = fmaxf(largest, x[i]);
    for (int64_t i = first; i < end; i += step) sum += y[i] = expf(x[i] - largest);
    for (int64_t i = first; i < end; i += step) y[i] = (float)(y[i] / sum);
  }
}

/* ---- The function table ---- */

static QuernStatus Open(QuernPlugin** plugin, QuernError* error) {
  *plugin = NULL;
  return QUERN_OK;
}

static void Close(QuernPlugin* plugin) {}

static QuernStatus ListDevices(QuernPlugin* plugin, QuernDeviceSink sink, void* sink_data,
                               QuernError* error) {
  const QuernDeviceInfo cpu = {sizeof(cpu), QUERN_DEVICE_KIND_CPU, "", "plain C"};
  sink(sink_data, &cpu);
  return QUERN_OK;
}

static const char* WhyUnusable(const QuernTensor* tensor) {
  if (tensor->data_type != QUERN_FLOAT32) return "takes only float32";
  int64_t dense_stride = 1;
  for (size_t axis = tensor->rank; axis-- > 0; dense_stride *= tensor->shape[axis]) {
    if (tensor->shape[axis] > 1 && tensor->strides[axis] != dense_stride)
      return "takes only dense, row-major tensors";
  }
  return NULL;
}

static QuernStatus ListCandidates(QuernPlugin* plugin, QuernDevice* device,
                                  const QuernProblem* problem, QuernCandidateSink sink,
                                  void* sink_data, QuernError* error) {
  const QuernOperator* op = problem->operators[0];
  const int own = strcmp(op->name, STRETCH) == 0;
  /* What a later Quern adds to an operator must be refused, not ignored. */
  const int known = op->version == 1 && op->attribute_count == 1;
  if (problem->operator_count != 1 || !known || (!own && strcmp(op->name, "Softmax") != 0))
    return QUERN_OK;
  const char* reason = WhyUnusable(problem->tensors[0]);
  /* An operator needs one NAIVE algorithm, against which the tuner checks any others. */
  const QuernCandidate candidate = {
      .struct_size = sizeof(candidate),
      .name = own ? "stretch" : "three_passes",
      .category = own ? QUERN_CATEGORY_NAIVE : QUERN_CATEGORY_DIRECT,
      .attributes = QUERN_ALGORITHM_REPRODUCIBLE | (own ? QUERN_ALGORITHM_NAIVE : 0),
      .unusable_reason = reason != NULL ? reason : WhyUnusable(problem->tensors[1]),
      .estimated_seconds = 1e-6};
  sink(sink_data, &candidate);
  return QUERN_OK;
}

static QuernStatus CreateKernel(QuernPlugin* plugin, QuernDevice* device,
                                const QuernProblem* problem, const char* name, QuernKernel** kernel,
                                QuernError* error) {
  const QuernTensor* x = problem->tensors[0];
  const int64_t attribute = OnlyAttribute(problem->operators[0]);
  const int own = strcmp(name, "stretch") == 0;
  const size_t axis = own ? x->rank - 1 : (size_t)attribute;
  QuernKernel* k = *kernel = malloc(sizeof(QuernKernel));
  if (k == NULL) return Fail(error, QUERN_RESOURCE_EXHAUSTED, "out of memory");
  *k = (QuernKernel){own ? Stretch : Softmax, 1, x->shape[axis], 1, attribute};
  for (size_t i = 0; i < axis; ++i) k->outer *= x->shape[i];
  for (size_t i = axis + 1; i < x->rank; ++i) k->inner *= x->shape[i];
  return QUERN_OK;
}

static void DestroyKernel(QuernKernel* kernel) { free(kernel); }

/* Neither candidate asks for packed weights. */
static QuernStatus PackWeights(const QuernKernel* kernel, const QuernCall* call,
                               QuernError* error) {
  return Fail(error, QUERN_UNIMPLEMENTED, "it has no weights");
}

static QuernStatus Run(const QuernKernel* kernel, const QuernCall* call, QuernError* error) {
  Work work = {kernel, call->tensors[0], call->tensors[1]};
  call->parallel_for(call->host, kernel->outer, kernel->task, &work);
  return QUERN_OK;
}

const QuernPluginApi* quern_plugin_query(const QuernHostApi* host) {
  static const QuernPluginApi api = {.struct_size = sizeof(api),
                                     .abi_major = QUERN_ABI_MAJOR,
                                     .abi_minor = QUERN_ABI_MINOR,
                                     .name = "example",
                                     .open = Open,
                                     .close = Close,
                                     .list_devices = ListDevices,
                                     .list_candidates = ListCandidates,
                                     .create_kernel = CreateKernel,
                                     .destroy_kernel = DestroyKernel,
                                     .pack_weights = PackWeights,
                                     .run = Run,
                                     .operator_count = 1,
                                     .operators = kOperators};
  return &api;
}
