#include "server/engine/tuning/algorithm_cache.h"

#include <fstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/algorithm_cache.pb.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"

namespace quern {
namespace {

class AlgorithmCacheTest : public testing::Test {
 protected:
  static Trials Timed(const std::string& algorithm, double seconds) {
    return {{algorithm, Trial::Outcome::kTimed, seconds}};
  }
  void Save(const std::string& problem, const std::string& environment = "here") const {
    AlgorithmCache cache(file, environment);
    cache.Store(problem, Timed("cpu/a", 1));
    ASSERT_EQ(cache.Flush(), absl::OkStatus());
  }
  bool Has(const std::string& problem) const {
    return !AlgorithmCache(file, "here").Find(problem).empty();
  }

  const std::filesystem::path file = std::filesystem::path(testing::TempDir()) /
                                     testing::UnitTest::GetInstance()->current_test_info()->name() /
                                     "cpu.cache";
};

TEST_F(AlgorithmCacheTest, KeepsEnvironmentsApartInOneFile) {
  Save("ours");
  Save("theirs", "elsewhere");
  EXPECT_TRUE(Has("ours"));
  EXPECT_FALSE(Has("theirs"));
  EXPECT_EQ(AlgorithmCache(file, "elsewhere").Find("theirs").size(), 1);
}

TEST_F(AlgorithmCacheTest, NoDamageYieldsARecord) {
  StartLog(LogSettings::Silent()).IgnoreError();
  Save("p");
  const std::string sound = ReadFile(file).value();
  for (size_t i = 0; i < sound.size(); ++i) {
    std::string flipped = sound;
    flipped[i] ^= 4;
    for (const std::string& damaged : {flipped, sound.substr(0, i)}) {
      std::ofstream(file, std::ios::binary) << damaged;
      ASSERT_EQ(AlgorithmCache(file, "here").Records().records_size(), 0) << i;
    }
  }
  Save("p");
  EXPECT_TRUE(Has("p"));
}

TEST_F(AlgorithmCacheTest, WritersThatShareAFileLoseNothing) {
  {
    std::vector<std::jthread> writers;
    for (const char* name : {"a", "b", "c"}) {
      writers.emplace_back([&, name] {
        AlgorithmCache cache(file, "here");
        for (int i = 0; i < 10; ++i) {
          cache.Store(absl::StrCat(name, i), Timed("cpu/a", 1));
          EXPECT_EQ(cache.Flush(), absl::OkStatus());
        }
      });
    }
  }
  EXPECT_EQ(AlgorithmCache(file, "here").Records().records_size(), 30);
}

TEST_F(AlgorithmCacheTest, AnotherWriterDoesNotUndoAClear) {
  Save("old");
  AlgorithmCache other(file, "here");
  ASSERT_EQ(AlgorithmCache(file, "here").Clear(), absl::OkStatus());
  other.Store("new", Timed("cpu/a", 1));
  ASSERT_EQ(other.Flush(), absl::OkStatus());
  EXPECT_TRUE(Has("new"));
  EXPECT_FALSE(Has("old"));
}

TEST_F(AlgorithmCacheTest, IsBounded) {
  AlgorithmCache cache("", "here", 16);
  for (int i = 0; i < 100; ++i) cache.Store(absl::StrCat(i), Timed("cpu/a", 1));
  EXPECT_LE(cache.Records().records_size(), 16);
  EXPECT_TRUE(cache.Find("0").empty());
  EXPECT_FALSE(cache.Find("99").empty());
}

TEST_F(AlgorithmCacheTest, AVerdictOutlivesANarrowerOrUntimedVisit) {
  AlgorithmCache cache("", "here");
  cache.Store("p", {{"cpu/a", Trial::Outcome::kWrongAnswer}, {"cpu/b", Trial::Outcome::kTimed, 2}});
  cache.Store("p", {{"cpu/a", Trial::Outcome::kUntimed}});
  const Trials trials = cache.Find("p");
  EXPECT_TRUE(FindTrial(trials, "cpu/a")->disqualified());
  EXPECT_EQ(FindTrial(trials, "cpu/b")->seconds, 2);
}

TEST_F(AlgorithmCacheTest, RefusesANewerFormatByNumber) {
  v1::AlgorithmCacheFile newer;
  newer.set_format_version(2);
  EXPECT_THAT(AlgorithmCache("", "here").Import(newer.SerializeAsString()).status().message(),
              testing::HasSubstr("format version 2 is newer"));
}

}  // namespace
}  // namespace quern
