#include "plugins/cuda/common/status.h"

#include <format>

namespace quern::cuda {
namespace {

// After these, every call fails until the process ends.
bool PoisonsContext(cudaError_t status) {
  switch (status) {
    case cudaErrorAssert:
    case cudaErrorContained:
    case cudaErrorContextIsDestroyed:
    case cudaErrorECCUncorrectable:
    case cudaErrorExternalDevice:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
    case cudaErrorMpsClientTerminated:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorUnknown:
      return true;
    default:
      return false;
  }
}

}  // namespace

void Check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  // The thread remembers it otherwise, and a library would take it for its own.
  cudaGetLastError();
  const std::string message = std::format("cannot {}: {}", action, cudaGetErrorString(status));
  if (PoisonsContext(status)) throw sdk::DeviceLost(message);
  throw sdk::Error(status == cudaErrorMemoryAllocation ? QUERN_RESOURCE_EXHAUSTED : QUERN_INTERNAL,
                   message);
}

}  // namespace quern::cuda
