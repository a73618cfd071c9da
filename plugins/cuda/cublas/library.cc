#include "plugins/cuda/cublas/library.h"

#include <dlfcn.h>

#include "plugins/sdk/algorithm.h"

namespace quern::cuda {
namespace {

void* Found(void* result) {
  if (result == nullptr) throw sdk::Error(QUERN_UNAVAILABLE, dlerror());
  return result;
}

CublasLibrary Load() {
  void* library = Found(dlopen("libcublasLt.so.13", RTLD_NOW | RTLD_LOCAL));
#define QUERN_FIND(function) \
  reinterpret_cast<decltype(&(function))>(Found(dlsym(library, #function)))
  return {QUERN_FIND(cublasLtGetVersion),
          QUERN_FIND(cublasLtGetStatusString),
          QUERN_FIND(cublasLtCreate),
          QUERN_FIND(cublasLtDestroy),
          QUERN_FIND(cublasLtMatmulDescCreate),
          QUERN_FIND(cublasLtMatmulDescSetAttribute),
          QUERN_FIND(cublasLtMatmulDescDestroy),
          QUERN_FIND(cublasLtMatrixLayoutCreate),
          QUERN_FIND(cublasLtMatrixLayoutSetAttribute),
          QUERN_FIND(cublasLtMatrixLayoutDestroy),
          QUERN_FIND(cublasLtMatmulPreferenceCreate),
          QUERN_FIND(cublasLtMatmulPreferenceSetAttribute),
          QUERN_FIND(cublasLtMatmulPreferenceDestroy),
          QUERN_FIND(cublasLtMatmulAlgoGetHeuristic),
          QUERN_FIND(cublasLtMatmulAlgoConfigGetAttribute),
          QUERN_FIND(cublasLtMatmul)};
#undef QUERN_FIND
}

}  // namespace

const CublasLibrary& CublasLibrary::Get() {
  static const CublasLibrary library = Load();
  return library;
}

}  // namespace quern::cuda
