#include "rushlight/backends/cuda/waiting.h"

#include <chrono>
#include <memory>
#include <thread>

#include "rushlight/base/interrupt.h"

namespace rushlight::cuda {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

}  // namespace

bool is_ready(Status status, std::string_view doing) {
  if (status != kNotReady) check(status, doing);
  return status == kSuccess;
}

void await_event(const Driver& calls, Handle event) {
  InterruptWatch watch;
  const Clock::time_point start = Clock::now();
  while (!is_ready(calls.EventQuery(event), "waiting for the device")) {
    watch.check();
    // A nap lasts about 0.1 ms, which is nothing to a wait of this length.
    if (Clock::now() - start > 100ms) std::this_thread::sleep_for(20us);
  }
}

void await_stream(const Driver& calls, Handle stream) {
  constexpr std::string_view kDoing = "waiting for a stream";
  for (const Clock::time_point start = Clock::now(); Clock::now() - start < 1ms;) {
    if (is_ready(calls.StreamQuery(stream), kDoing)) return;
  }
  // Other threads may keep the stream busy for good, so its present end is marked.
  Handle mark = nullptr;
  check(calls.EventCreate(&mark, kWithoutTiming), kDoing);
  const std::unique_ptr<void, Status (*)(Handle)> owner(mark, calls.EventDestroy);
  check(calls.EventRecordWithFlags(mark, stream, 0), kDoing);
  await_event(calls, mark);
}

}  // namespace rushlight::cuda
