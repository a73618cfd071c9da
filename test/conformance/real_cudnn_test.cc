// Has the real cuDNN plan for a described H100, and the real cuBLASLt check descriptors. Neither
// needs a GPU for that.
#include "absl/strings/match.h"
#include "gtest/gtest.h"
#include "plugins/cuda/common/candidate.h"
#include "plugins/cuda/cublas/product.h"
#include "server/engine/device/abi_problem.h"
#include "server/engine/device/accelerator.h"
#include "server/engine/device/cpu.h"
#include "test/conformance/families.h"

namespace quern::conformance {
namespace {

class Libraries : public testing::Test {
 protected:
  std::unique_ptr<Accelerator> Open(const char* file) {
    return std::move(Accelerator::Discover({*Plugin::Load(file)}, host_.memory(), 0).at(0));
  }

  // The suite's problems have odd shapes and every layout.
  static void ForEachProblem(double scale, const std::function<void(const Problem&)>& body) {
    for (size_t family = 0; family < Families().size(); ++family) {
      ForEachCase(family, scale, [&](int, const TestCase& test) {
        SCOPED_TRACE(test.problem().ToString());
        if (test.hazard().empty()) body(test.problem());
        return true;
      });
    }
  }

  Cpu host_{{}, 1, 1 << 30};
  std::unique_ptr<Accelerator> real_ = Open("test/emulated_gpu/libplanning_cuda.so"),
                               emulated_ = Open("test/emulated_gpu/libemulated_cuda.so");
};

std::vector<Candidate> Usable(std::vector<Candidate> candidates, std::string_view prefix) {
  std::erase_if(candidates, [&](const Candidate& own) {
    return !own.usable() || !own.name().starts_with(prefix);
  });
  return candidates;
}

TEST_F(Libraries, CudnnPlansAllThatTheEmulationDoes) {
  std::map<std::string, int> planned;
  ForEachProblem(0.3, [&](const Problem& problem) {
    const std::vector<Candidate> stand_ins = emulated_->ListCandidates(problem);
    if (Usable(stand_ins, "cudnn").empty()) return;
    const std::vector<Candidate> real = real_->ListCandidates(problem);
    if (!Usable(stand_ins, "cudnn:fused_").empty()) {
      EXPECT_FALSE(Usable(real, "cudnn:fused_").empty());
    }
    const std::vector<Candidate> plain = Usable(real, "cudnn:engine");
    const std::string& name = problem.operations[0].op->name;
    // Attention has only engines that are compiled late, and in float32 only with tensor cores.
    const auto exact = std::ranges::find_if(plain, [&](const Candidate& own) {
      return name == "Attention" ||
             (own.estimated_seconds > 0 && !own.Is(QUERN_ALGORITHM_REDUCED_PRECISION));
    });
    ASSERT_NE(exact, plain.end());
    const absl::Status made = real_->CreateKernel(problem, *exact).status();
    EXPECT_TRUE(made.ok() || absl::StrContains(made.message(), "cuLibraryLoadData")) << made;
    ++planned[absl::StrCat(name, " of ", DataType(problem.tensors[0].data_type.storage()))];
  });
  for (const char* name : {"Convolution", "ConvolutionBackwardData", "MatMul", "Attention"}) {
    for (const char* type : {"float32", "float16"})
      EXPECT_GT(planned[absl::StrCat(name, " of ", type)], 0) << name << type;
  }
  EXPECT_GT(planned["Convolution of int8"], 0);
  EXPECT_GT(planned["MatMul of uint8"], 0);
}

TEST_F(Libraries, CudnnFindsAnEngineAgainByItsName) {
  const auto layer = [](int64_t batch) {
    TestCase t(0, DataType::kFloat16);
    t.Add("Convolution",
          {{{batch, 64, 14, 14}, TestCase::Arrangement::kChannelsLast}, {{64, 64, 3, 3}}});
    t.Finish(TestCase::Arrangement::kChannelsLast);
    return t.problem();
  };
  const std::vector<Candidate> engines = Usable(real_->ListCandidates(layer(4)), "cudnn");
  ASSERT_GT(engines.size(), 3);
  for (const Candidate& engine : engines) {
    const auto found = real_->DescribeAndCreateKernel(layer(5), engine);
    ASSERT_TRUE(found.ok()) << found.status();
    EXPECT_EQ(found->first.id, engine.id);
  }
}

TEST_F(Libraries, CublasLtTakesTheDescriptorsOfEveryProduct) {
  int count = 0;
  ForEachProblem(1, [&](const Problem& given) {
    const sdk::Problem problem(*AbiProblem(given, Side::kAccelerator, 0).get());
    const std::optional<sdk::MatMul> matmul = sdk::MatMul::Parse(problem);
    if (!matmul || !cuda::IsAllFloat(problem) || !cuda::Gemm::Of(*matmul).Refusal().empty()) return;
    ++count;
    EXPECT_NO_THROW(cuda::Product(problem, cuda::Gemm::Of(*matmul),
                                  {.bias = matmul->epilogue.bias, .relu = count % 3 == 0},
                                  /*tf32=*/count % 2 == 0)
                        .Describe(&count));
  });
  EXPECT_GT(count, 100);
}

}  // namespace
}  // namespace quern::conformance
