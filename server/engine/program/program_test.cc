#include "server/engine/program/program.h"

#include "gmock/gmock.h"
#include "graph/ir/control_flow.h"
#include "graph/serialization/native.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"
#include "proto/graph.pb.h"

namespace quern {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Ids = std::vector<ValueId>;

ValueId Add(GraphBuilder& builder, std::string_view op, const Ids& inputs,
            const Attributes& attributes = {}) {
  return builder.AddNode(absl::StrCat(op, inputs.back()), op, inputs, attributes).value()[0];
}

ValueId Scalar(GraphBuilder& builder, DataType type, int64_t value) {
  return builder.AddConstant(
      Tensor::FromBytes({type, {}},
                        std::string(reinterpret_cast<char*>(&value), ElementBytes(type)))
          .value());
}

// Takes `trips` and `x`. Each trip gives `step` of the last one's result, and all start from `x`.
Graph Repeat(const std::function<ValueId(GraphBuilder&, ValueId)>& step) {
  GraphBuilder builder(TestOperators());
  EXPECT_EQ(builder.AddInput("trips", {{DataType::kInt64, {}}}), absl::OkStatus());
  EXPECT_EQ(builder.AddInput("x", {{DataType::kFloat32, {kOpen}}}), absl::OkStatus());
  const ValueId trips = builder.Find("trips").value(), x = builder.Find("x").value();
  const auto body = [&](GraphBuilder& inner, const Ids& given) {
    return Ids{given[1], step(inner, given[2])};
  };
  const Ids results =
      AddLoop(builder, "loop", {trips, Scalar(builder, DataType::kBool, 1), x}, body).value();
  EXPECT_EQ(builder.Bind("y", results[0]), absl::OkStatus());
  return std::move(builder).Finish({"y"}).value();
}

ValueId Twice(GraphBuilder& builder, ValueId x) { return Add(builder, "Elemwise", {x, x}); }
ValueId TwiceAsLong(GraphBuilder& builder, ValueId x) { return Add(builder, "Concat", {x, x}); }

class ProgramTest : public testing::Test {
 protected:
  void Load(Graph graph, Options options = {}) {
    options["tuning"] = "heuristic";
    program_ = Program::Create(engine_, std::move(graph), Policy::Parse(options).value()).value();
    ASSERT_EQ(program_->Prepare({}), absl::OkStatus());
  }
  absl::StatusOr<std::vector<float>> Run(
      int64_t trips, std::vector<float> x, std::function<bool()> has_left = [] { return false; }) {
    ABSL_ASSIGN_OR_RETURN(const Program::Result result,
                          program_->Run({{{}, {std::ssize(x)}}, {&trips, x.data()}}, {},
                                        {std::move(has_left), 1 << 30, memory_}));
    const Tensor y = Tensor::FromBytes(result.outputs[0].type, result.outputs[0].data).value();
    return std::vector(y.values<float>().begin(), y.values<float>().end());
  }
  int64_t held_bytes() { return engine_.cpu().memory().held_bytes(); }

  Engine engine_{{.plugin_folder = "plugins/cpu", .threads = 1, .memory_limit_bytes = 16 << 20}};
  MemoryBudget memory_ = engine_.cpu().memory().ForRequest();
  std::unique_ptr<Program> program_;
};

TEST_F(ProgramTest, ALoopMakesAsManyTripsAsTheRequestSays) {
  Load(Repeat(Twice));
  EXPECT_THAT(Run(3, {1, 2}).value(), ElementsAre(8, 16));
  EXPECT_THAT(Run(0, {1, 2, 3}).value(), ElementsAre(1, 2, 3));
}

TEST_F(ProgramTest, ACarriedValueMayGrow) {
  Load(Repeat(TwiceAsLong));
  EXPECT_THAT(Run(2, {1, 2}).value(), ElementsAre(1, 2, 1, 2, 1, 2, 1, 2));
}

TEST_F(ProgramTest, ALoopSurvivesBeingStored) {
  v1::Graph stored = ToProto(Repeat(Twice));
  Load(FromProto(stored, TestOperators()).value());
  EXPECT_THAT(Run(4, {3}).value(), ElementsAre(48));
}

TEST_F(ProgramTest, AnEndlessLoopEndsWhenItsCallerLeaves) {
  Load(Repeat(Twice));
  int asked = 0;
  EXPECT_TRUE(absl::IsCancelled(Run(INT64_MAX, {1}, [&] { return ++asked > 3; }).status()));
}

TEST_F(ProgramTest, ALoopStopsAtTheMemoryLimitAndGivesAllBack) {
  Load(Repeat(TwiceAsLong));
  const int64_t before = held_bytes();
  const absl::Status status = Run(100, {1}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(status.message(),
              testing::AllOf(HasSubstr("(Loop): trip 21"), HasSubstr("16.0 MiB")));
  EXPECT_EQ(held_bytes(), before);
}

TEST_F(ProgramTest, OpenAxesDoNotKeepWeightsFromBeingPackedAtLoad) {
  Load(MakeGraph("input x -1,-1,256\n const w 256,256\n y = MatMul x w\n output y"));
  const int64_t at_load = held_bytes();
  EXPECT_EQ(at_load, 256 * 256 * 2) << "only the packed form counts, and 16 bits hold zeros";
  const std::vector<float> x(size_t{20} * 256);
  ASSERT_TRUE(
      program_->Run({{{1, 20, 256}}, {x.data()}}, {}, {[] { return false; }, 1 << 30, memory_})
          .ok());
  EXPECT_EQ(held_bytes(), at_load);
}

TEST_F(ProgramTest, RemembersOnlyARequestThatSucceeded) {
  Load(Repeat(TwiceAsLong));
  EXPECT_EQ(program_->last_itinerary(), nullptr);
  ASSERT_TRUE(Run(1, {1, 2, 3}).ok());
  ASSERT_FALSE(Run(100, {1}).ok());
  EXPECT_EQ(program_->last_itinerary()->signature, (Signature{{}, {3}}));
}

}  // namespace
}  // namespace quern
