/* The header is plain C99, and no member of ABI 1.0 ever moves. Append here; never edit. */
#include <stdio.h>

#include "plugins/abi/plugin.h"

static int failures = 0;

static void Expect(const char* member, size_t actual, size_t frozen) {
  if (actual == frozen) return;
  printf("%s moved from offset %zu to %zu\n", member, frozen, actual);
  ++failures;
}

#define AT(type, member, offset) Expect(#type "." #member, offsetof(type, member), offset)

int main(void) {
  AT(QuernError, device_lost, 8);
  AT(QuernError, message, 12);
  AT(QuernTensor, data_type, 8);
  AT(QuernTensor, flags, 12);
  AT(QuernTensor, rank, 16);
  AT(QuernTensor, shape, 24);
  AT(QuernTensor, strides, 32);
  AT(QuernTensor, scale, 40);
  AT(QuernTensor, zero_point, 44);
  AT(QuernTensor, alignment, 48);
  AT(QuernAttribute, name, 8);
  AT(QuernAttribute, type, 16);
  AT(QuernAttribute, count, 24);
  AT(QuernAttribute, values, 32);
  AT(QuernOperator, name, 8);
  AT(QuernOperator, version, 16);
  AT(QuernOperator, attribute_count, 24);
  AT(QuernOperator, attributes, 32);
  AT(QuernOperator, input_count, 40);
  AT(QuernOperator, inputs, 48);
  AT(QuernOperator, output_count, 56);
  AT(QuernOperator, outputs, 64);
  AT(QuernProblem, operator_count, 8);
  AT(QuernProblem, operators, 16);
  AT(QuernProblem, tensor_count, 24);
  AT(QuernProblem, tensors, 32);
  AT(QuernProblem, input_count, 40);
  AT(QuernProblem, output_count, 48);
  AT(QuernProblem, worker_count, 56);
  AT(QuernCandidate, name, 8);
  AT(QuernCandidate, category, 16);
  AT(QuernCandidate, attributes, 20);
  AT(QuernCandidate, unusable_reason, 24);
  AT(QuernCandidate, estimated_seconds, 32);
  AT(QuernCandidate, workspace_bytes, 40);
  AT(QuernCandidate, packed_bytes, 48);
  AT(QuernCandidate, packed_inputs, 56);
  AT(QuernCandidate, packing, 64);
  AT(QuernCandidate, overwritable_inputs, 72);
  AT(QuernCandidate, flags, 80);
  AT(QuernCall, tensors, 8);
  AT(QuernCall, packed, 16);
  AT(QuernCall, workspace, 24);
  AT(QuernCall, native_stream, 32);
  AT(QuernCall, host, 40);
  AT(QuernCall, parallel_for, 48);
  AT(QuernCall, allocate_output, 56);
  AT(QuernDeviceApi, allocate, 8);
  AT(QuernDeviceApi, deallocate, 16);
  AT(QuernDeviceApi, create_stream, 24);
  AT(QuernDeviceApi, destroy_stream, 32);
  AT(QuernDeviceApi, enqueue_copy, 40);
  AT(QuernDeviceApi, create_event, 48);
  AT(QuernDeviceApi, destroy_event, 56);
  AT(QuernDeviceApi, enqueue_signal, 64);
  AT(QuernDeviceApi, enqueue_wait, 72);
  AT(QuernDeviceApi, wait_for_event, 80);
  AT(QuernDeviceApi, seconds_between, 88);
  AT(QuernDeviceApi, enqueue_fill, 96);
  AT(QuernDeviceApi, record, 104);
  AT(QuernDeviceApi, enqueue_replay, 112);
  AT(QuernDeviceApi, destroy_recording, 120);
  AT(QuernDeviceInfo, kind, 8);
  AT(QuernDeviceInfo, uuid, 16);
  AT(QuernDeviceInfo, description, 24);
  AT(QuernDeviceInfo, device, 32);
  AT(QuernDeviceInfo, api, 40);
  AT(QuernDeviceInfo, memory_bytes, 48);
  AT(QuernHostApi, abi_major, 8);
  AT(QuernHostApi, abi_minor, 12);
  AT(QuernHostApi, log, 16);
  AT(QuernPluginApi, abi_major, 8);
  AT(QuernPluginApi, abi_minor, 12);
  AT(QuernPluginApi, name, 16);
  AT(QuernPluginApi, open, 24);
  AT(QuernPluginApi, close, 32);
  AT(QuernPluginApi, list_devices, 40);
  AT(QuernPluginApi, list_candidates, 48);
  AT(QuernPluginApi, create_kernel, 56);
  AT(QuernPluginApi, destroy_kernel, 64);
  AT(QuernPluginApi, pack_weights, 72);
  AT(QuernPluginApi, run, 80);
  AT(QuernPluginApi, operator_count, 88);
  AT(QuernPluginApi, operators, 96);
  AT(QuernPluginApi, describe_and_create_kernel, 104);
  AT(QuernOutputType, data_type, 8);
  AT(QuernOutputType, rank, 16);
  AT(QuernOutputType, shape, 24);
  AT(QuernOperatorInfo, name, 8);
  AT(QuernOperatorInfo, version, 16);
  AT(QuernOperatorInfo, min_inputs, 24);
  AT(QuernOperatorInfo, max_inputs, 32);
  AT(QuernOperatorInfo, attribute_count, 40);
  AT(QuernOperatorInfo, attributes, 48);
  AT(QuernOperatorInfo, infer, 56);
  return failures != 0;
}
