#include <atomic>

#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"
#include "server/engine/program/program.h"

namespace {
std::atomic<int> allocations = 0;
}

// These replace the C library's for the plugin and for libstdc++ too.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return ++allocations, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) noexcept {
  return ++allocations, __libc_calloc(count, bytes);
}
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return ++allocations, __libc_memalign(alignment, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace quern {
namespace {

constexpr std::string_view kEveryKindOfKernel = R"(
  input x 2,3,24,24
  input each 2,8,8,3,3
  input s 8
  const w 8,3,3,3
  const k 8,8,3,3
  const d 8,1,3,3
  const m 8,5
  ints size 30,30
  ints rows 1,0
  stem = Convolution x w pads=1,1,1,1
  body = Convolution stem k pads=1,1,1,1
  sum = Elemwise body stem
  deep = Convolution sum d groups=8
  up = ConvolutionBackwardData deep k strides=2,2
  pool = Pooling up window=2,2 strides=2,2
  own = BatchConvBias pool each activation=H_SWISH
  big = Resize own size axes=2,3 mode=LINEAR
  norm = BatchNormalization big s s s s
  q = TypeCvt norm to=int8 scale=1
  qk = TypeCvt k to=int8 scale=1
  exact = Convolution q qk
  real = TypeCvt exact
  a = Elemwise real mode=GELU
  b = Elemwise a mode=COS
  mean = Reduce b axes=2,3 mode=MEAN
  flat = Flatten mean
  picked = Gather flat rows
  product = MatMul picked m
  y = Softmax product
  same = AssertEqual y y
  output same body
)";

class WarmRun : public testing::TestWithParam<Options> {};

TEST_P(WarmRun, AllocatesNothing) {
  Engine engine({.plugin_folder = "plugins/cpu", .threads = 2});
  Options options = GetParam();
  options["tuning"] = "heuristic";
  const int at_start = allocations;
  const auto program =
      Program::Create(engine, MakeGraph(kEveryKindOfKernel), Policy::Parse(options).value())
          .value();
  const std::shared_ptr<const Plan> plan =
      program->placed()
          .routine.parts[0]
          .plans->Preview({DeclaredShapes(program->graph())}, /*runnable=*/true)
          .value();
  ASSERT_GT(allocations, at_start) << "the counter counts nothing";

  const std::vector<float> ones(4096, 1);
  const void* inputs[] = {ones.data(), ones.data(), ones.data()};
  std::vector<Output> outputs = plan->AllocateOutputs(engine.cpu().memory()).value();
  const auto run = [&] { return plan->Run(inputs, outputs); };
  // By then the worker thread has started too.
  for (int i = 0; i < 20; ++i) ASSERT_EQ(run(), absl::OkStatus());

  const int before = allocations;
  const bool succeeded = run().ok();
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(succeeded);
}

INSTANTIATE_TEST_SUITE_P(Algorithms, WarmRun,
                         testing::Values(Options(), Options{{"require", "NAIVE"}},
                                         Options{{"pin.body", "winograd_f4_by_channels"}},
                                         Options{{"pin.body", "winograd_f2_by_tiles"}}));

}  // namespace
}  // namespace quern
