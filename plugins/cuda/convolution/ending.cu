#include "plugins/cuda/convolution/ending.cuh"

namespace quern::cuda {
namespace {

template <typename T, int kLanes>
struct FinishPack {
  __device__ void operator()(int index) const {
    const Position at = walk.At(index);
    finisher.template Finish<kLanes>(at, Load<kLanes>(sums + strides.Offset(at)));
  }

  const T* sums;
  Strides strides;
  ImageWalk walk;
  Finisher<T> finisher;
};

}  // namespace

Ending::Ending(const Problem& problem, const sdk::Image& output_image, const sdk::Image& bias_image,
               const sdk::Image& addend_image, const sdk::Epilogue& parsed)
    : type(problem.output().data_type),
      output_index(static_cast<int64_t>(problem.input_count)),
      output(output_image),
      bias(bias_image),
      addend(addend_image),
      epilogue(parsed) {
  const auto fits = [&](const sdk::Image& image, int64_t index) {
    return index < 0 || HasWholePacks(image, problem.tensors[index]);
  };
  packed = fits(output, output_index) && fits(bias, epilogue.bias) && fits(addend, epilogue.addend);
}

Ending::Ending(const Problem& problem, const sdk::Convolution& c)
    : Ending(problem, c.output, c.bias, c.addend, c.epilogue) {
  hard_swish = c.hard_swish;
}

bool Ending::ChangesSums() const {
  return epilogue.bias >= 0 || epilogue.addend >= 0 || hard_swish || !epilogue.clamp.IsIdentity();
}

void Ending::Apply(const Call& call, const void* sums, const sdk::Image& layout) const {
  WithFloatPacks(type, packed, [&]<typename T, int kLanes>() {
    const ImageWalk walk(output, kLanes);
    LaunchForEach(call, walk.count(),
                  FinishPack<T, kLanes>{static_cast<const T*>(sums), Strides(layout), walk,
                                        Finisher<T>(*this, call)});
  });
}

}  // namespace quern::cuda
