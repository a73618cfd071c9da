#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <span>
#include <vector>

namespace quern::cuda {

// Throws sdk::Error. `action` reads as in "cannot run a convolution".
void Check(cudnnStatus_t status, const char* action);

// One of cuDNN's backend descriptors. Copies share it, and it keeps alive those that it names.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  // The C++ type gives cuDNN's, so a value cannot have the wrong width.
  template <typename T>
  Descriptor& SetAll(cudnnBackendAttributeName_t name, std::span<const T> values) {
    Check(cudnnBackendSetAttribute(get(), name, kTypeOf<T>, std::ssize(values),
                                   static_cast<const void*>(values.data())),
          "set an attribute");
    return *this;
  }
  template <typename T>
  Descriptor& Set(cudnnBackendAttributeName_t name, T value) {
    return SetAll<T>(name, {&value, 1});
  }
  Descriptor& Link(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others);
  Descriptor& Finalize();

  template <typename T>
  std::vector<T> GetAll(cudnnBackendAttributeName_t name, int64_t most) const {
    std::vector<T> values(most);
    values.resize(Read(name, kTypeOf<T>, most, values.data()));
    return values;
  }
  template <typename T>
  T Get(cudnnBackendAttributeName_t name) const {
    return GetAll<T>(name, 1).at(0);
  }
  int64_t CountLinked(cudnnBackendAttributeName_t name) const;
  std::vector<Descriptor> GetLinked(cudnnBackendAttributeName_t name,
                                    cudnnBackendDescriptorType_t type, int64_t most) const;

  cudnnBackendDescriptor_t get() const { return state_->native; }

 private:
  struct State {
    ~State();

    cudnnBackendDescriptor_t native = nullptr;
    std::vector<Descriptor> linked;
  };

  template <typename T>
  static constexpr cudnnBackendAttributeType_t kTypeOf = [] {
    using std::is_same_v;
    if (is_same_v<T, bool>) return CUDNN_TYPE_BOOLEAN;
    if (is_same_v<T, char>) return CUDNN_TYPE_CHAR;
    if (is_same_v<T, int64_t>) return CUDNN_TYPE_INT64;
    if (is_same_v<T, float>) return CUDNN_TYPE_FLOAT;
    if (is_same_v<T, double>) return CUDNN_TYPE_DOUBLE;
    if (is_same_v<T, void*>) return CUDNN_TYPE_VOID_PTR;
    if (is_same_v<T, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
    if (is_same_v<T, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
    if (is_same_v<T, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
    if (is_same_v<T, cudnnPointwiseMode_t>) return CUDNN_TYPE_POINTWISE_MODE;
    if (is_same_v<T, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
    if (is_same_v<T, cudnnBackendKnobType_t>) return CUDNN_TYPE_KNOB_TYPE;
    if (is_same_v<T, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
    if (is_same_v<T, cudnnBackendBehaviorNote_t>) return CUDNN_TYPE_BEHAVIOR_NOTE;
    // No constant expression, so any other type fails to compile.
    std::abort();
  }();

  // Returns how many it wrote.
  int64_t Read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
               void* values) const;

  std::shared_ptr<State> state_;
};

// Of a tensor that is aligned to 16 bytes. It is yet to be finalized.
Descriptor DescribeTensor(int64_t id, cudnnDataType_t type, std::span<const int64_t> shape,
                          std::span<const int64_t> strides);

}  // namespace quern::cuda
