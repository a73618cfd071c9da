/* A plugin in plain C whose convolutions are very fast, claim to be, and are wrong. Its softmax
 * marks the file named by $GATE, if there is one, and lasts until that is gone. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugins/abi/plugin.h"

#ifndef MAJOR
#define MAJOR QUERN_ABI_MAJOR
#endif

struct QuernKernel {
  char fault;
  size_t output;
  size_t elements;
};

static QuernStatus Open(QuernPlugin** plugin, QuernError* error) {
  *plugin = NULL;
  return QUERN_OK;
}

static void Close(QuernPlugin* plugin) {}

static QuernStatus ListDevices(QuernPlugin* plugin, QuernDeviceSink sink, void* data,
                               QuernError* error) {
  const QuernDeviceInfo cpu = {sizeof(cpu), QUERN_DEVICE_KIND_CPU, "", "for tests"};
  sink(data, &cpu);
  return QUERN_OK;
}

static QuernStatus ListCandidates(QuernPlugin* plugin, QuernDevice* device,
                                  const QuernProblem* problem, QuernCandidateSink sink, void* data,
                                  QuernError* error) {
  const char* const names[] = {"zeros", "idle", "failing", "waiting"};
  for (size_t i = 0; i < sizeof(names) / sizeof(*names); ++i) {
    if (strcmp(problem->operators[0]->name, names[i][0] == 'w' ? "Softmax" : "Convolution") != 0)
      continue;
    const QuernCandidate candidate = {sizeof(candidate),
                                      names[i],
                                      QUERN_CATEGORY_DIRECT,
                                      QUERN_ALGORITHM_REPRODUCIBLE,
                                      NULL,
                                      1e-12};
    sink(data, &candidate);
  }
  return QUERN_OK;
}

static QuernStatus CreateKernel(QuernPlugin* plugin, QuernDevice* device,
                                const QuernProblem* problem, const char* name, QuernKernel** kernel,
                                QuernError* error) {
  const QuernTensor* output = problem->tensors[problem->input_count];
  *kernel = malloc(sizeof(QuernKernel));
  **kernel = (QuernKernel){name[0], problem->input_count, 1};
  for (size_t axis = 0; axis < output->rank; ++axis) (*kernel)->elements *= output->shape[axis];
  return QUERN_OK;
}

static void DestroyKernel(QuernKernel* kernel) { free(kernel); }

/* The file gains a byte for each kernel that waits for it to go. */
static void WaitAtGate(const char* path) {
  const int file = path == NULL ? -1 : open(path, O_WRONLY | O_APPEND);
  if (file < 0) return;
  const ssize_t written = write(file, "w", 1);
  close(file);
  if (written != 1) return;
  while (access(path, F_OK) == 0) usleep(1000);
}

static QuernStatus Run(const QuernKernel* kernel, const QuernCall* call, QuernError* error) {
  if (kernel->fault == 'w') WaitAtGate(getenv("GATE"));
  if (kernel->fault == 'z')
    memset(call->tensors[kernel->output], 0, kernel->elements * sizeof(float));
  if (kernel->fault != 'f') return QUERN_OK;
  snprintf(error->message, sizeof(error->message), "out of order");
  return QUERN_INTERNAL;
}

const QuernPluginApi* quern_plugin_query(const QuernHostApi* host) {
  static const QuernPluginApi api = {
      sizeof(api), MAJOR,          QUERN_ABI_MINOR, "faulty",      Open, Close,
      ListDevices, ListCandidates, CreateKernel,    DestroyKernel, Run,  Run};
  return &api;
}
