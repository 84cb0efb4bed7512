#include "rushlight/ops/matmul/simt_tuning.h"

#include <algorithm>
#include <limits>
#include <map>

#include "rushlight/base/environment.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/kernel_cache.h"
#include "rushlight/runtime/stream.h"

namespace rushlight::ops {
namespace {

constexpr size_t kContenders = 6;
constexpr int kTurns = 2;
constexpr int kMostRuns = 20;
constexpr double kTurnMilliseconds = 2;
/// A smaller gain over the model's choice may be noise.
constexpr double kClearGain = 0.98;

double milliseconds_each(Device device, int runs, FunctionRef<void()> run) {
  runtime::Stream& stream = runtime::current_stream(device);
  runtime::Event start({.timing = true});
  runtime::Event end({.timing = true});
  run();
  start.record(stream);
  for (int i = 0; i < runs; ++i) run();
  end.record(stream);
  end.wait();
  return start.milliseconds_until(end) / runs;
}

size_t quickest(Device device, List<GemmSchedule> schedules,
                FunctionRef<void(const GemmSchedule&)> run) {
  const double once = milliseconds_each(device, 1, [&] { run(schedules[0]); });
  const int runs = static_cast<int>(std::clamp<double>(kTurnMilliseconds / once, 1, kMostRuns));
  std::vector<double> times(schedules.size(), std::numeric_limits<double>::infinity());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < schedules.size(); ++i)
      times[i] = std::min(times[i], milliseconds_each(device, runs, [&] { run(schedules[i]); }));
  }
  times[0] *= kClearGain;
  return std::min_element(times.begin(), times.end()) - times.begin();
}

}  // namespace

bool is_tuning() {
  static const bool tuning = environment_count("RUSHLIGHT_TUNE").value_or(0) > 0;
  return tuning && !must_be_deterministic;
}

GemmSchedule tuned_schedule(const Gemm& problem, Arithmetic arithmetic,
                            FunctionRef<void(const GemmSchedule&)> run) {
  const Device device = problem.device();
  const std::string key = format("gemm {} {} {} {} {} {} {} {}", chip(device).name, problem.a.dtype,
                                 problem.dtype(), static_cast<int>(arithmetic), problem.out.sizes,
                                 problem.k(), problem.a.strides, problem.b.strides);
  thread_local std::map<std::string, GemmSchedule> known;
  if (const auto found = known.find(key); found != known.end()) return found->second;

  const std::vector<GemmSchedule> schedules = likely_schedules(problem, arithmetic, kContenders);
  const std::optional<std::string> note = runtime::saved_note(key);
  for (size_t i = 0; i < schedules.size(); ++i) {
    if (note == std::to_string(i)) return known[key] = schedules[i];
  }
  if (runtime::is_capturing(device)) return schedules[0];
  const size_t choice = quickest(device, schedules, run);
  runtime::save_note(key, std::to_string(choice));
  if (debugging(Debug::Kernels))
    debug_print(
        format("rushlight: tuned {}: schedule {} of {}", key, choice + 1, schedules.size()));
  return known[key] = schedules[choice];
}

}  // namespace rushlight::ops
