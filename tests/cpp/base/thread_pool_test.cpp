#include "rushlight/base/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "rushlight/base/error.h"

namespace rushlight {
namespace {

class ThreadPool : public testing::Test {
 protected:
  void SetUp() override { set_thread_count(4); }
  void TearDown() override { set_thread_count(before_); }

 private:
  int64_t before_ = thread_count();
};

bool visits_each_once(int64_t count) {
  std::vector<int> visits(count);
  parallel_for(count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  });
  return visits == std::vector<int>(count, 1);
}

/// Ends only if two threads are in the job at once.
void meet() {
  std::atomic<int> arrived = 0;
  parallel_for(2, [&](int64_t, int64_t) {
    ++arrived;
    while (arrived < 2) std::this_thread::yield();
  });
}

TEST_F(ThreadPool, CoversEveryCount) {
  for (const int64_t count : {0, 1, 2, 3, 5, 64, 1000, 100003})
    EXPECT_TRUE(visits_each_once(count));
}

TEST_F(ThreadPool, ServesManyCallers) {
  std::atomic<int> right = 0;
  std::vector<std::thread> callers;
  callers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([&] {
      for (int count = 0; count < 500; ++count) right += visits_each_once(count) ? 1 : 0;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(right, 2000);
}

TEST_F(ThreadPool, RethrowsAndGoesOn) {
  EXPECT_THROW(parallel_for(100, [](int64_t, int64_t) { fail("no"); }), Error);
  EXPECT_TRUE(visits_each_once(100));
  EXPECT_THROW(set_thread_count(0), Error);
}

TEST_F(ThreadPool, WakesSleepersAndSurvivesFork) {
  meet();
  usleep(20000);
  meet();
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    meet();
    _exit(visits_each_once(1000) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace rushlight
