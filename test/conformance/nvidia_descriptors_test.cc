// Has the real cuDNN and cuBLASLt check the descriptors of every problem in the suite, which they
// can do without a GPU.
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "plugins/cuda/common/candidate.h"
#include "plugins/cuda/cublas/product.h"
#include "plugins/cuda/cudnn/layer.h"
#include "server/engine/device/abi_problem.h"
#include "test/conformance/families.h"

namespace quern::conformance {
namespace {

// Of floats.
void ForEachProblem(const std::function<void(const sdk::Problem&)>& body) {
  for (size_t family = 0; family < Families().size(); ++family) {
    ForEachCase(family, 1, [&](int, const TestCase& test) {
      SCOPED_TRACE(test.problem().ToString());
      const sdk::Problem problem(*AbiProblem(test.problem(), Side::kAccelerator, 0).get());
      if (cuda::IsAllFloat(problem)) body(problem);
      return true;
    });
  }
}

TEST(Cudnn, FinalizesTheGraphOfEveryConvolution) {
  int plain_count = 0, fused_count = 0, refused_count = 0;
  ForEachProblem([&](const sdk::Problem& problem) {
    const std::optional<sdk::Convolution> convolution = sdk::Convolution::ParseAny(problem);
    if (!convolution || convolution->per_sample) return;
    const auto plain = cuda::Layer::Plain(*convolution, problem.output().data_type);
    ++(plain ? plain_count : refused_count);
    if (!plain) return;
    EXPECT_NO_THROW(plain->BuildGraph(nullptr));
    const std::optional<cuda::Layer> fused = plain->With(convolution->epilogue);
    if (!fused) return;
    ++fused_count;
    EXPECT_NO_THROW(fused->BuildGraph(nullptr));
  });
  EXPECT_GT(plain_count, 500);
  EXPECT_GT(fused_count, 300);
  // Only a transposed convolution whose output padding reaches beyond every window.
  EXPECT_LT(refused_count, plain_count / 20);
}

TEST(Cudnn, WouldRefuseAWrongGraph) {
  cuda::Layer layer{.input = {1, 4, 8, 8},
                    .filter = {4, 4, 3, 3},
                    .output = {1, 4, 6, 6},
                    .strides = {1, 1},
                    .dilations = {1, 1}};
  layer.BuildGraph(nullptr);
  layer.output[2] = 7;
  EXPECT_THAT([&] { layer.BuildGraph(nullptr); },
              testing::ThrowsMessage<sdk::Error>(testing::HasSubstr("BAD_PARAM")));
}

TEST(CublasLt, TakesTheDescriptorsOfEveryProduct) {
  int count = 0;
  ForEachProblem([&](const sdk::Problem& problem) {
    const std::optional<sdk::MatMul> matmul = sdk::MatMul::Parse(problem);
    if (!matmul || !cuda::Product::Refusal(*matmul).empty()) return;
    ++count;
    EXPECT_NO_THROW(cuda::Product(*matmul, /*tf32=*/count % 2 == 0));
  });
  EXPECT_GT(count, 100);
}

}  // namespace
}  // namespace quern::conformance
