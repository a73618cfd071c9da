#pragma once

#include <cublasLt.h>

namespace quern::cuda {

// The functions of cuBLASLt that the plugin calls. It is loaded only once a GPU has been found:
// linking to it would cost every daemon 150 MB and 0.15 s.
struct CublasLibrary {
  // Throws QUERN_UNAVAILABLE.
  static const CublasLibrary& Get();

  decltype(&cublasLtGetVersion) get_version;
  decltype(&cublasLtGetStatusString) get_status_string;
  decltype(&cublasLtCreate) create;
  decltype(&cublasLtDestroy) destroy;
  decltype(&cublasLtMatmulDescCreate) create_operation;
  decltype(&cublasLtMatmulDescSetAttribute) set_operation;
  decltype(&cublasLtMatmulDescDestroy) destroy_operation;
  decltype(&cublasLtMatrixLayoutCreate) create_layout;
  decltype(&cublasLtMatrixLayoutSetAttribute) set_layout;
  decltype(&cublasLtMatrixLayoutDestroy) destroy_layout;
  decltype(&cublasLtMatmulPreferenceCreate) create_preference;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference;
  decltype(&cublasLtMatmulPreferenceDestroy) destroy_preference;
  decltype(&cublasLtMatmulAlgoGetHeuristic) get_heuristic;
  decltype(&cublasLtMatmulAlgoConfigGetAttribute) get_algorithm_setting;
  decltype(&cublasLtMatmul) multiply;
};

}  // namespace quern::cuda
