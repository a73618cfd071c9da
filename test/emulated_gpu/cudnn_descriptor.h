#pragma once

#include <cudnn_graph.h>

#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace quern::emulation {

// A backend descriptor is only its attributes here. The real library checks them in another test.
struct CudnnDescriptor {
  template <typename T>
  std::vector<T> All(cudnnBackendAttributeName_t name) const {
    const std::string& bytes = values.at(name);
    std::vector<T> list(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(list.data()), bytes.size());
    return list;
  }
  template <typename T>
  T One(cudnnBackendAttributeName_t name) const {
    return All<T>(name).at(0);
  }
  template <typename T>
  void Put(cudnnBackendAttributeName_t name, const std::vector<T>& list) {
    values[name].assign(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(T));
  }
  const CudnnDescriptor& Linked(cudnnBackendAttributeName_t name) const {
    return links.at(name).at(0);
  }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::string> values;
  std::map<cudnnBackendAttributeName_t, std::vector<CudnnDescriptor>> links;
};

struct CudnnHabits {
  bool tf32 = false;
  // Its ReLU turns NaN into 0.
  bool loses_nan = false;
};

// Computes an operation graph from its definition.
void EvaluateCudnnGraph(const CudnnDescriptor& graph, const std::map<int64_t, void*>& tensors,
                        CudnnHabits habits);

void EvaluateCudnnAttention(const CudnnDescriptor& operation,
                            const std::map<int64_t, void*>& tensors, float scale);

}  // namespace quern::emulation
