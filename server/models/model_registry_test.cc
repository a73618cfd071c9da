#include "server/models/model_registry.h"

#include <fstream>
#include <thread>

#include "absl/synchronization/notification.h"
#include "gmock/gmock.h"
#include "graph/serialization/native.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"
#include "proto/graph.pb.h"

namespace quern {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::Pair;

constexpr std::string_view kBroken = "no graph";

class ModelRegistryTest : public testing::Test {
 protected:
  ~ModelRegistryTest() override { fs::remove_all(folder_); }

  void Write(const std::string& name, std::string_view graph) const {
    fs::create_directories(folder_ / name / "1");
    std::ofstream(folder_ / name / "1/model.quern") << graph;
  }
  void Open() {
    fs::create_directories(folder_);
    registry_ = ModelRegistry::Open(engine_, {.repositories = {folder_}}).value();
  }
  void Start() {
    Open();
    registry_->LoadAll({});
  }
  absl::Status Upload(const std::string& name, std::string_view graph,
                      const Observer& observer = {}) {
    return registry_->Upload(name, ModelSource::FromMemory({{"1/model.quern", graph}}), observer);
  }
  std::string Refusal(std::string_view name) const {
    return registry_->Find(name).status().ToString();
  }

  const std::string sound_ =
      ToProto(MakeGraph("input x 2\n y = Softmax x\n output y")).SerializeAsString();
  const fs::path folder_ = fs::path(testing::TempDir()) / "repository";
  Engine engine_{{.plugin_folder = "plugins/cpu", .threads = 1}};
  std::unique_ptr<ModelRegistry> registry_;
};

TEST_F(ModelRegistryTest, ModelsOnDiskAreAwaitedAndThenServeOrFail) {
  Write("good", sound_);
  Write("bad", kBroken);
  Open();
  EXPECT_FALSE(registry_->ready());
  EXPECT_EQ(Refusal("good"), "UNAVAILABLE: model 'good' is still loading");
  EXPECT_THAT(registry_->Unavailable(), ElementsAre(Pair("bad", ""), Pair("good", "")));
  registry_->LoadAll({});
  EXPECT_TRUE(registry_->ready());
  EXPECT_EQ(Refusal("good"), "OK");
  EXPECT_THAT(Refusal("bad"), HasSubstr("UNAVAILABLE: model 'bad' failed to load"));
  EXPECT_THAT(registry_->Failures(), ElementsAre(Key("bad")));
}

TEST_F(ModelRegistryTest, AWaitingCallHearsTheOutcome) {
  Write("bad", kBroken);
  Open();
  const std::jthread call([&] {
    registry_->Await("bad", [] { return false; });
    EXPECT_THAT(Refusal("bad"), HasSubstr("failed to load"));
  });
  registry_->LoadAll({});
}

TEST_F(ModelRegistryTest, AFailureEndsWithALoadOrAnUnload) {
  Write("mended", kBroken);
  Write("removed", kBroken);
  Start();
  Write("mended", sound_);
  ASSERT_EQ(registry_->Reload("mended", std::nullopt, {}), absl::OkStatus());
  ASSERT_EQ(registry_->Unload("removed"), absl::OkStatus());
  EXPECT_THAT(registry_->Failures(), IsEmpty());
  EXPECT_THAT(registry_->Unavailable(), ElementsAre(Pair("removed", "unloaded")));
}

TEST_F(ModelRegistryTest, AFailedUploadLeavesNothing) {
  Start();
  EXPECT_FALSE(Upload("model", kBroken).ok());
  EXPECT_THAT(Refusal("model"), HasSubstr("NOT_FOUND"));
  EXPECT_THAT(registry_->Unavailable(), IsEmpty());
}

TEST_F(ModelRegistryTest, AModelServesOnWhenItsReplacementFails) {
  Write("model", sound_);
  Start();
  const std::shared_ptr<Model> first = registry_->Find("model").value();
  Write("model", kBroken);
  EXPECT_FALSE(registry_->Reload("model", std::nullopt, {}).ok());
  EXPECT_FALSE(Upload("model", kBroken).ok());
  EXPECT_EQ(registry_->Find("model").value(), first);
  EXPECT_THAT(registry_->Failures(), IsEmpty());
}

TEST_F(ModelRegistryTest, AModelServesUntilItsReplacementIsReady) {
  Start();
  std::vector<std::string> heard;
  const Observer listener{
      .progress = [&](std::string_view, size_t, size_t) { heard.push_back(Refusal("model")); }};
  ASSERT_EQ(Upload("model", sound_, listener), absl::OkStatus());
  const std::shared_ptr<Model> first = registry_->Find("model").value();
  ASSERT_EQ(Upload("model", sound_, listener), absl::OkStatus());
  EXPECT_THAT(heard.front(), HasSubstr("still loading"));
  EXPECT_EQ(heard.back(), "OK");
  EXPECT_NE(registry_->Find("model").value(), first);
}

TEST_F(ModelRegistryTest, WhatAClientUnloadsEarlyIsNotLoadedAfterAll) {
  Write("model", sound_);
  Open();
  ASSERT_EQ(registry_->Unload("model"), absl::OkStatus());
  registry_->LoadAll({});
  EXPECT_THAT(registry_->Models(), IsEmpty());
}

TEST_F(ModelRegistryTest, ACancelledStartIsNoFailureAndNotReady) {
  Write("model", sound_);
  Open();
  int asked = 0;
  registry_->LoadAll({.cancelled = [&] { return ++asked > 1; }});
  EXPECT_FALSE(registry_->ready());
  EXPECT_THAT(registry_->Failures(), IsEmpty());
}

TEST_F(ModelRegistryTest, AnUnloadWaitsForTheLoadBeforeIt) {
  Start();
  absl::Notification loading;
  std::jthread unloader([&] {
    loading.WaitForNotification();
    EXPECT_EQ(registry_->Unload("model"), absl::OkStatus());
  });
  EXPECT_EQ(Upload("model", sound_,
                   {.progress =
                        [&](std::string_view, size_t, size_t) {
                          if (!loading.HasBeenNotified()) loading.Notify();
                        }}),
            absl::OkStatus());
  unloader.join();
  EXPECT_THAT(registry_->Models(), IsEmpty());
}

}  // namespace
}  // namespace quern
