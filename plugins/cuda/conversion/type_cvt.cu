// Converts as the CPU does, bit for bit.
#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"

namespace quern::cuda {
namespace {

// Reads and writes one type, which is the same for every thread.
class Codec {
 public:
  static bool Knows(QuernDataType type) {
    static constexpr QuernDataType kTypes[] = {QUERN_FLOAT32, QUERN_FLOAT16, QUERN_BOOL,
                                               QUERN_INT8,    QUERN_UINT8,   QUERN_INT16,
                                               QUERN_INT32,   QUERN_INT64};
    return std::ranges::count(kTypes, type) != 0;
  }

  explicit Codec(const sdk::Tensor& tensor)
      : type_(tensor.data_type),
        scale_(tensor.scale),
        zero_point_(tensor.zero_point),
        is_real_(tensor.is_float() || tensor.quantized()),
        highest_(type_ == QUERN_UINT8 ? 255 : INT64_MAX >> (64 - 8 * sdk::ElementBytes(type_))),
        lowest_(type_ == QUERN_UINT8 ? 0 : -highest_ - 1) {}

  __device__ bool is_real() const { return is_real_; }

  __device__ int64_t Integer(const void* base, int offset) const {
    switch (type_) {
      case QUERN_BOOL:
        return static_cast<const uint8_t*>(base)[offset] != 0 ? 1 : 0;
      case QUERN_UINT8:
        return static_cast<const uint8_t*>(base)[offset];
      case QUERN_INT8:
        return static_cast<const int8_t*>(base)[offset];
      case QUERN_INT16:
        return static_cast<const int16_t*>(base)[offset];
      case QUERN_INT32:
        return static_cast<const int32_t*>(base)[offset];
      default:
        return static_cast<const int64_t*>(base)[offset];
    }
  }

  __device__ float Real(const void* base, int offset) const {
    if (type_ == QUERN_FLOAT32) return static_cast<const float*>(base)[offset];
    if (type_ == QUERN_FLOAT16) return static_cast<float>(static_cast<const __half*>(base)[offset]);
    const auto units = static_cast<float>(Integer(base, offset) - zero_point_);
    return scale_ != 0 ? units * scale_ : units;
  }

  // It wraps.
  __device__ void StoreInteger(void* base, int offset, int64_t value) const {
    if (type_ == QUERN_INT64) {
      static_cast<int64_t*>(base)[offset] = value;
    } else if (type_ == QUERN_INT32) {
      static_cast<int32_t*>(base)[offset] = static_cast<int32_t>(value);
    } else if (type_ == QUERN_INT16) {
      static_cast<int16_t*>(base)[offset] = static_cast<int16_t>(value);
    } else {
      static_cast<uint8_t*>(base)[offset] =
          static_cast<uint8_t>(type_ == QUERN_BOOL ? value != 0 : value);
    }
  }

  __device__ void StoreReal(void* base, int offset, float value) const {
    if (type_ == QUERN_FLOAT32) {
      static_cast<float*>(base)[offset] = value;
    } else if (type_ == QUERN_FLOAT16) {
      static_cast<__half*>(base)[offset] = static_cast<__half>(value);
    } else if (type_ == QUERN_BOOL) {
      StoreInteger(base, offset, value != 0 ? 1 : 0);
    } else if (std::isnan(value)) {
      StoreInteger(base, offset, scale_ != 0 ? lowest_ : 0);
    } else if (scale_ == 0) {
      StoreInteger(base, offset, Saturated(value));
    } else {
      constexpr float kLargestBelowInt32Limit = 2147483520.0F;
      const float stored = rintf(value / scale_) + static_cast<float>(zero_point_);
      StoreInteger(base, offset, Saturated(fminf(stored, kLargestBelowInt32Limit)));
    }
  }

 private:
  __device__ int64_t Saturated(float value) const {
    if (value >= static_cast<float>(highest_)) return highest_;
    return value <= static_cast<float>(lowest_) ? lowest_ : static_cast<int64_t>(value);
  }

  QuernDataType type_;
  float scale_;
  int32_t zero_point_;
  bool is_real_;
  int64_t highest_, lowest_;
};

struct ConvertElement {
  __device__ void operator()(int index) const {
    const int source = walk.Offset(1, index), target = walk.Offset(0, index);
    if (from.is_real() || to.is_real()) {
      to.StoreReal(output, target, from.Real(input, source));
    } else {
      to.StoreInteger(output, target, from.Integer(input, source));
    }
  }

  const void* input;
  void* output;
  Codec from, to;
  Walk<2> walk;
};

}  // namespace

void TypeCvt(const Problem& problem, Candidates& candidates) {
  // The output's type already reflects the attributes.
  if (problem.Single("TypeCvt", {"scale", "to", "zero_point"}) == nullptr) return;
  const sdk::Tensor &input = problem.tensors[0], &output = problem.output();
  if (!Codec::Knows(input.data_type) || !Codec::Knows(output.data_type)) return;
  const auto run = [from = Codec(input), to = Codec(output),
                    loop = sdk::StridedLoop::OverOutputAndInputs(problem)](const Call& call) {
    LaunchForEach(call, loop.elements(),
                  ConvertElement{call.tensor(0), call.tensor(1), from, to, Walk<2>(loop)});
  };
  AddCandidate(candidates, "strided", run).overwritable_inputs = 1;
}

}  // namespace quern::cuda
