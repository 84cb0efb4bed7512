#include "rushlight/base/cores.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace rushlight {
namespace {

class Cgroup : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text;
  }

  void set_version_1(const std::string& group, const std::string& quota) const {
    write("/sys/fs/cgroup/" + group + "/cpu.cfs_quota_us", quota + "\n");
    write("/sys/fs/cgroup/" + group + "/cpu.cfs_period_us", "100000\n");
  }

  std::optional<int64_t> cores() const { return cores_in_cgroup(root_); }

 private:
  std::string root_ = testing::TempDir() + "cgroup" + std::to_string(getpid());
};

TEST_F(Cgroup, HasNoQuotaWithoutReadableFiles) {
  EXPECT_EQ(cores(), std::nullopt);
  write("/proc/self/cgroup", "nonsense\n:\n0::/");
  for (const char* text : {"", "max 100000\n", "100000", "100000 0", "what"}) {
    write("/sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(cores(), std::nullopt) << text;
  }
}

TEST_F(Cgroup, Version2TakesTheTightestGroupAbove) {
  write("/proc/self/cgroup", "0::/pods/one:two/job\n");
  write("/sys/fs/cgroup/pods/one:two/job/cpu.max", "800000 100000\n");
  write("/sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(cores(), 8);
  write("/sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
  EXPECT_EQ(cores(), 3);
  write("/sys/fs/cgroup/cpu.max", "1000 100000\n");
  EXPECT_EQ(cores(), 1);
}

TEST_F(Cgroup, Version1FollowsTheGroupOfTheCpuController) {
  write("/proc/self/cgroup",
        "5:cpuset:/" + std::string(3000, 'x') + "\n4:cpu,cpuacct:/a/b\n0::/\n");
  set_version_1("cpu,cpuacct", "-1");
  EXPECT_EQ(cores(), std::nullopt);
  set_version_1("cpu,cpuacct/a/b", "600000");
  EXPECT_EQ(cores(), 6);
  set_version_1("cpu,cpuacct/a", "400000");
  EXPECT_EQ(cores(), 4);
}

TEST_F(Cgroup, AContainerSeesItsOwnGroupAtTheTop) {
  write("/proc/self/cgroup", "4:cpu:/docker/0123\n");
  set_version_1("cpu", "150000");
  EXPECT_EQ(cores(), 2);
}

}  // namespace
}  // namespace rushlight
