#include "server/models/state_log.h"

#include <fstream>
#include <random>

#include "gtest/gtest.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

// Its syncs never run by themselves, so a copy of its file is what a crash would leave.
class StateLogTest : public testing::Test {
 protected:
  StateLogTest() {
    fs::remove_all(folder_);
    syncer_.Post(absl::InfinitePast(), [](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait(lock, stop, [] { return false; });
    });
    log_ = StateLog::Open(path_, syncer_).value();
  }

  static VariableKey Key(int64_t version) { return {version, "v", 7}; }

  void Write(int64_t first, int64_t second) {
    ASSERT_EQ(
        log_->Write({{{Key(1), Tensor::FromInts({first})}, {Key(2), Tensor::FromInts({second})}}}),
        absl::OkStatus());
  }

  static Dims Values(const StateLog& log) {
    Dims values;
    for (const VariableKey& key : log.Keys())
      values.push_back(log.Read(key, {DataType::kInt64, {1}}).value()->values<int64_t>()[0]);
    return values;
  }

  absl::StatusOr<std::shared_ptr<StateLog>> OpenCopy(const std::string& content) {
    std::ofstream(folder_ / "copy", std::ios::binary) << content;
    return StateLog::Open(folder_ / "copy", syncer_);
  }

  std::string Content() const { return ReadFile(path_).value(); }

  const fs::path folder_ = fs::path(testing::TempDir()) / "state_log";
  const fs::path path_ = folder_ / "variables";
  JobQueue syncer_;
  std::shared_ptr<StateLog> log_;
};

TEST_F(StateLogTest, AWriteThatIsCutAnywhereLeavesTheLastWholeOne) {
  Write(1, 2);
  Write(3, 4);
  const size_t whole = Content().size();
  Write(5, 6);
  const std::string content = Content();
  for (size_t bytes = whole; bytes < content.size(); ++bytes) {
    // After a power cut the file may have its full size, without the data.
    for (size_t padding : {size_t{0}, content.size() - bytes}) {
      const auto log = OpenCopy(content.substr(0, bytes) + std::string(padding, '\xEE')).value();
      EXPECT_EQ(Values(*log), (Dims{3, 4})) << bytes;
      ASSERT_EQ(log->Write({{{Key(1), Tensor::FromInts({9})}}}), absl::OkStatus());
      log->Close();
      EXPECT_EQ(Values(*StateLog::Open(folder_ / "copy", syncer_).value()), (Dims{9, 4}));
    }
  }
  EXPECT_EQ(Values(*OpenCopy(content).value()), (Dims{5, 6}));
}

TEST_F(StateLogTest, AnyHarmToWhatWasSyncedIsReported) {
  Write(1, 2);
  Write(3, 4);
  ASSERT_EQ(log_->Sync(), absl::OkStatus());
  const std::string content = Content();
  for (size_t i = 0; i < content.size(); ++i) {
    std::string flipped = content;
    flipped[i] ^= 1;
    EXPECT_TRUE(absl::IsDataLoss(OpenCopy(flipped).status())) << i;
    EXPECT_TRUE(absl::IsDataLoss(OpenCopy(content.substr(0, i)).status())) << i;
  }
}

TEST_F(StateLogTest, RandomChangesAddUpAndTheFileStaysSmall) {
  constexpr int64_t kLargest = 20'000, kVersions = 4;
  std::mt19937 random(0);
  std::map<VariableKey, Dims> expected;
  ASSERT_EQ(log_->Write({{}, VersionHistory{{3}, {1, 2}}}), absl::OkStatus());
  for (int64_t step = 0; step < 300; ++step) {
    StateChange change;
    for (int i = 0; i < 2; ++i) {
      const VariableKey key = Key(static_cast<int64_t>(random() % kVersions));
      change.values[key] = std::nullopt;
      expected.erase(key);
      if (random() % 4 == 0) continue;
      change.values[key] = Tensor::FromInts(expected[key] = Dims(random() % kLargest, step));
    }
    ASSERT_EQ(log_->Write(change), absl::OkStatus());
    ASSERT_LT(fs::file_size(path_), 3 * kVersions * kLargest * 8 + (1 << 20));
    if (step % 10 != 0) continue;
    const auto reopened = OpenCopy(Content()).value();
    ASSERT_EQ(reopened->Keys().size(), expected.size());
    for (const auto& [key, values] : expected) {
      EXPECT_EQ(reopened->Read(key, {DataType::kInt64, {std::ssize(values)}}).value()->bytes(),
                Tensor::FromInts(values).bytes());
    }
    EXPECT_EQ(reopened->versions().absent, (std::set<int64_t>{1, 2}));
  }
}

TEST_F(StateLogTest, ARemovedFileIsWrittenAgainButAnotherIsLeftAlone) {
  Write(1, 2);
  fs::remove_all(folder_);
  ASSERT_EQ(log_->Write({{{Key(1), Tensor::FromInts({9})}}}), absl::OkStatus());
  EXPECT_EQ(Values(*OpenCopy(Content()).value()), (Dims{9, 2}));

  fs::remove(path_);
  std::ofstream(path_) << "another's";
  EXPECT_FALSE(log_->Write({{{Key(1), std::nullopt}}}).ok());
  EXPECT_EQ(Content(), "another's");
  EXPECT_EQ(Values(*log_), (Dims{9, 2}));
}

}  // namespace
}  // namespace quern
