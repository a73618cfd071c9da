#include "plugins/cuda/cudnn/descriptor.h"

#include <algorithm>
#include <format>

#include "plugins/sdk/algorithm.h"

namespace quern::cuda {
namespace {

std::vector<cudnnBackendDescriptor_t> Natives(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> natives(descriptors.size());
  std::ranges::transform(descriptors, natives.begin(), &Descriptor::get);
  return natives;
}

QuernStatus ToQuern(cudnnStatus_t status) {
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return QUERN_UNIMPLEMENTED;
  const bool shortage = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                        status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  return shortage ? QUERN_RESOURCE_EXHAUSTED : QUERN_INTERNAL;
}

}  // namespace

void Check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[300] = {};
  cudnnGetLastErrorString(detail, sizeof(detail) - 1);
  throw sdk::Error(ToQuern(status), std::format("cuDNN cannot {}: {} {}", action,
                                                cudnnGetErrorString(status), &detail[0]));
}

Descriptor::State::~State() {
  if (native != nullptr) cudnnBackendDestroyDescriptor(native);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  Check(cudnnBackendCreateDescriptor(type, &state_->native), "create a descriptor");
}

Descriptor& Descriptor::Link(cudnnBackendAttributeName_t name,
                             const std::vector<Descriptor>& others) {
  state_->linked.insert(state_->linked.end(), others.begin(), others.end());
  Check(cudnnBackendSetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(others),
                                 static_cast<const void*>(Natives(others).data())),
        "link descriptors");
  return *this;
}

Descriptor& Descriptor::Finalize() {
  Check(cudnnBackendFinalize(get()), "finalize a descriptor");
  return *this;
}

int64_t Descriptor::Read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         int64_t most, void* values) const {
  int64_t count = most;
  Check(cudnnBackendGetAttribute(get(), name, type, most, &count, values), "read an attribute");
  return values == nullptr ? count : std::min(count, most);
}

int64_t Descriptor::CountLinked(cudnnBackendAttributeName_t name) const {
  return Read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
}

std::vector<Descriptor> Descriptor::GetLinked(cudnnBackendAttributeName_t name,
                                              cudnnBackendDescriptorType_t type,
                                              int64_t most) const {
  if (most == 0) return {};
  // cuDNN fills in descriptors that the caller has created.
  std::vector<Descriptor> results;
  for (int64_t i = 0; i < most; ++i) results.emplace_back(type).state_->linked = {*this};
  const int64_t count =
      Read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(Natives(results).data()));
  results.erase(results.begin() + count, results.end());
  return results;
}

Descriptor DescribeTensor(int64_t id, cudnnDataType_t type, std::span<const int64_t> shape,
                          std::span<const int64_t> strides) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, type)
      .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16})
      .SetAll(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .SetAll(CUDNN_ATTR_TENSOR_STRIDES, strides);
}

}  // namespace quern::cuda
