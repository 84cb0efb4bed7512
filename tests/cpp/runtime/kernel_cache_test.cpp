#include "rushlight/runtime/kernel_cache.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "rushlight/base/build_id.h"
#include "rushlight/ir/parser.h"
#include "support/raises.h"
#include "support/scoped_variable.h"

namespace rushlight::runtime {
namespace {

using test::ScopedVariable;

constexpr std::string_view kKernel = "kernel \"k\" { barrier }";

std::vector<std::string> files_in(const std::string& directory) {
  std::vector<std::string> paths;
  DIR* listing = opendir(directory.c_str());
  if (listing == nullptr) return paths;
  while (const dirent* item = readdir(listing)) {
    if (item->d_name[0] != '.') paths.push_back(directory + "/" + item->d_name);
  }
  closedir(listing);
  return paths;
}

void write_at(const std::string& path, const char* mode, int64_t offset, const char* text) {
  FILE* file = std::fopen(path.c_str(), mode);
  ASSERT_NE(file, nullptr);
  std::fseek(file, offset, SEEK_SET);
  std::fputs(text, file);
  std::fclose(file);
}

/// Whether the cache had to compile. Either way it must give the right bytes.
bool compiles(std::string_view text = kKernel, std::string_view target = "chip") {
  const std::string binary = std::string(100000, '\0') + std::string(target);
  bool compiled = false;
  const auto compile = [&] {
    compiled = true;
    return std::string(binary);
  };
  EXPECT_TRUE(cached_binary(ir::parse(text), target, compile) == binary);
  return compiled;
}

std::string temporary_directory() {
  std::string path = testing::TempDir() + "rushlight-XXXXXX";
  EXPECT_NE(mkdtemp(path.data()), nullptr);
  return path;
}

class KernelCache : public testing::Test {
 protected:
  void TearDown() override {
    for (const std::string& folder : {directory, root}) {
      for (const std::string& path : files_in(folder)) std::remove(path.c_str());
    }
    rmdir(root.c_str());
  }

  std::string root = temporary_directory();
  std::string directory = root + "/cache";
  ScopedVariable place{"RUSHLIGHT_CACHE_DIR", directory.c_str()};
  ScopedVariable limit{"RUSHLIGHT_CACHE_LIMIT_MB", nullptr};
  ScopedVariable debug{"RUSHLIGHT_DEBUG", nullptr};
};

TEST_F(KernelCache, CompilesOnce) {
  const CompileStatistics before = compile_statistics();
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
  EXPECT_FALSE(compiles("kernel \"k\" { barrier @\"moved.py\":9 }"));
  EXPECT_EQ(compile_statistics().compiled, before.compiled + 1);
  EXPECT_EQ(compile_statistics().loaded, before.loaded + 2);
  EXPECT_EQ(cache_usage().entries, 1);
}

TEST_F(KernelCache, TellsKernelsOptionsAndTargetsApart) {
  EXPECT_FALSE(build_id(reinterpret_cast<const void*>(&cache_usage)).empty());
  EXPECT_TRUE(compiles());
  EXPECT_TRUE(compiles("kernel \"k\" {}"));
  EXPECT_TRUE(compiles("kernel \"k\" warps 8 { barrier }"));
  EXPECT_TRUE(compiles("kernel \"k\" streaming { barrier }"));
  EXPECT_TRUE(compiles(kKernel, "chip with more"));
}

TEST_F(KernelCache, RepairsDamage) {
  compiles();
  const std::string path = files_in(directory).at(0);
  for (const int64_t length : {0, 7, 50000, 200000}) {
    ASSERT_EQ(truncate(path.c_str(), length), 0);
    EXPECT_TRUE(compiles());
    EXPECT_FALSE(compiles());
  }
  write_at(path, "r+", 60000, "x");
  EXPECT_TRUE(compiles());
}

TEST_F(KernelCache, RefusesAnEntryUnderAnotherName) {
  compiles();
  const std::string path = files_in(directory).at(0);
  clear_cache();
  compiles(kKernel, "other");
  ASSERT_EQ(std::rename(files_in(directory).at(0).c_str(), path.c_str()), 0);
  EXPECT_TRUE(compiles());
}

TEST_F(KernelCache, WorksWithoutAUsableDirectory) {
  write_at(directory, "w", 0, "a file");
  EXPECT_TRUE(compiles());
  EXPECT_TRUE(compiles());
  EXPECT_EQ(clear_cache().entries, 0);
}

TEST_F(KernelCache, KeepsNothingOfAFailedCompilation) {
  EXPECT_TRUE(test::raises(RuntimeError, "broken", [] {
    cached_binary(ir::parse(kKernel), "chip", []() -> std::string { fail("broken"); });
  }));
  EXPECT_TRUE(compiles());
}

TEST_F(KernelCache, ClearsOnlyItsOwnFiles) {
  compiles();
  write_at(files_in(directory).at(0) + ".a1B2c3", "w", 0, "left by a crash");
  write_at(directory + "/notes.kernel", "w", 0, "mine");
  write_at(directory + "/" + std::string(32, 'a'), "w", 0, "mine");
  EXPECT_EQ(clear_cache().entries, 2);
  EXPECT_EQ(files_in(directory).size(), 2U);
  EXPECT_TRUE(compiles());
}

TEST_F(KernelCache, StaysWithinItsLimit) {
  const ScopedVariable small("RUSHLIGHT_CACHE_LIMIT_MB", "1");
  for (int i = 0; i < 40; ++i) {
    compiles(kKernel, std::to_string(i));
    ASSERT_LE(cache_usage().bytes, 1 << 20);
  }
  EXPECT_GE(cache_usage().entries, 7);
  const ScopedVariable malformed("RUSHLIGHT_CACHE_LIMIT_MB", "1GB");
  EXPECT_TRUE(test::raises(ValueError, "RUSHLIGHT_CACHE_LIMIT_MB must be a whole number",
                           [] { cache_limit(); }));
}

TEST_F(KernelCache, ServesManyWritersAtOnce) {
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([] {
      for (int i = 0; i < 20; ++i) compiles(kKernel, std::to_string(i));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(files_in(directory).size(), 20U);
}

TEST_F(KernelCache, FollowsTheDebugDial) {
  compiles();
  const auto output = [](const char* level) {
    const ScopedVariable dial("RUSHLIGHT_DEBUG", level);
    testing::internal::CaptureStderr();
    compiles(kKernel, "chip details");
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(output("0"), "");
  EXPECT_TRUE(output("1").starts_with("rushlight: k for chip: read from the cache in "));
  EXPECT_TRUE(output("2").starts_with("kernel \"k\""));
  EXPECT_NE(output("3").find("compiled in"), std::string::npos);
}

TEST_F(KernelCache, FindsItsDirectory) {
  EXPECT_EQ(cache_directory(), directory);
  const ScopedVariable empty("RUSHLIGHT_CACHE_DIR", "");
  const ScopedVariable caches("XDG_CACHE_HOME", "/caches");
  const ScopedVariable home("HOME", "/home/user");
  EXPECT_EQ(cache_directory(), "/caches/rushlight");
  const ScopedVariable no_caches("XDG_CACHE_HOME", nullptr);
  EXPECT_EQ(cache_directory(), "/home/user/.cache/rushlight");
  const ScopedVariable no_home("HOME", nullptr);
  EXPECT_EQ(cache_directory(), "");
  EXPECT_TRUE(compiles());
}

}  // namespace
}  // namespace rushlight::runtime
