#include "rushlight/ops/matmul/simt_tiling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "rushlight/ops/determinism.h"

namespace rushlight::ops {
namespace {

// Times are in microseconds. Those for Hopper were fitted to 4,400 timings of random products on an
// H100, and are off by a tenth on average. Those for Ampere are estimates.

struct Candidate {
  GemmTiling tiling;
  double step;    ///< Along k, for one block with a multiprocessor to itself.
  double finish;  ///< To store a block.
  /// Each tiling is a kernel to compile, so the others must be clearly better.
  bool usual = true;
};

/// For 16-bit floats. Other types take as many bytes along k.
constexpr Candidate kHopper[] = {
    {{128, 256, 64, 8, 4, true}, 0.61, 1.6},  {{128, 256, 64, 8, 3, true}, 0.63, 1.2, false},
    {{128, 192, 64, 8, 4, true}, 0.485, 0.8}, {{128, 160, 64, 8, 5, true}, 0.445, 0.75, false},
    {{128, 128, 64, 8, 5, true}, 0.36, 0.38}, {{128, 96, 64, 8, 6, true}, 0.34, 0.3, false},
    {{64, 128, 64, 4, 6}, 0.22, 0.3},         {{64, 64, 128, 4, 3}, 0.29, 0.33},
    {{64, 32, 128, 4, 4}, 0.21, 0.1, false},  {{16, 64, 128, 4, 5}, 0.19, 0.05, false},
    {{16, 32, 256, 4, 4}, 0.29, 0.03},
};
constexpr Candidate kAmpere[] = {
    {{128, 256, 64, 8, 3}, 1.5, 2},   {{128, 128, 32, 4, 4}, 0.42, 1},
    {{64, 128, 64, 4, 4}, 0.55, 0.5}, {{64, 64, 64, 4, 4}, 0.4, 0.4},
    {{16, 32, 256, 4, 4}, 0.6, 0.1},
};
/// Without tensor cores.
constexpr Candidate kScalar[] = {
    {{128, 64, 16, 4, 3}, 0.76, 0.5},
    {{64, 64, 32, 4, 3}, 0.82, 0.3},
    {{32, 32, 32, 4, 4}, 0.34, 0.1},
    {{16, 32, 64, 4, 4}, 0.54, 0.05},
};

constexpr double kLaunch = 3.2;
constexpr double kPairing = 1.2;
constexpr double kUnusual = 1;
/// A second launch costs the host more than the chip.
constexpr double kSecondLaunch = 1.5;
// Bytes in a microsecond, for each multiprocessor.
constexpr double kCacheRate = 113e3;
constexpr double kMemoryRate = 19.4e3;
constexpr double kPartsRate = 17.6e3;
constexpr int64_t kMostSplits = 32;

/// All that a schedule depends on.
struct Question {
  const runtime::Chip* gpu = nullptr;
  int64_t batch = 0;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t bytes = 0;
  /// How much dearer than the best it is to read a, and b, from the cache.
  std::array<double, 2> waste{};
  Arithmetic arithmetic = Arithmetic::Exact;
  bool whole = false;
  bool may_split = !must_be_deterministic;

  friend bool operator==(const Question&, const Question&) = default;
};

struct Answer {
  GemmSchedule schedule{};
  double time = std::numeric_limits<double>::infinity();
};

/// Lines that do not start on 128 bytes straddle those of the cache.
double waste_of(const Strided& operand) {
  const int64_t line = std::max(operand.strides[1], operand.strides[2]) * size_of(operand.dtype);
  if (line % 128 == 0) return 1;
  return line % 32 == 0 ? 1.6 : 2.6;
}

/// How many blocks there are down and across the result, or its transpose.
std::pair<int64_t, int64_t> blocks_of(const Question& q, const GemmTiling& tiling) {
  return {round_up(ceil_div(tiling.flipped ? q.n : q.m, tiling.m), tiling.paired ? 2 : 1),
          ceil_div(tiling.flipped ? q.m : q.n, tiling.n)};
}

/// The tensor cores, the cache and the memory work at once, and the slowest sets most of the time.
Answer estimate(const Question& q, const Candidate& candidate, int64_t splits) {
  const GemmTiling& tiling = candidate.tiling;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const auto [down, across] = blocks_of(q, tiling);
  const int64_t items = q.batch * down * across * splits;
  const double rounds = real(ceil_div(items, q.gpu->processors));
  const double share = real(q.batch) / real(q.gpu->processors);
  const double line = real(q.k * q.bytes) * share;

  const double own = real(tiling.flipped ? q.n : q.m) * q.waste[tiling.flipped ? 1 : 0];
  const double common = real(tiling.flipped ? q.m : q.n) * q.waste[tiling.flipped ? 0 : 1];
  const bool cached =
      real(q.batch * q.k * q.bytes) * real(q.m + q.n) < 0.6 * real(q.gpu->far_bytes);
  double powers = 0;
  for (const double part :
       {rounds * real(ceil_div(ceil_div(q.k, splits), tiling.k)) * candidate.step,
        line * (own * real(across) + common * real(down) / (tiling.paired ? 2 : 1)) / kCacheRate,
        line * real(q.m + q.n) * (cached ? 0.6 : 1) / kMemoryRate}) {
    powers += part * part * part * part;
  }
  double time = kLaunch + std::sqrt(std::sqrt(powers)) + rounds * candidate.finish;
  if (tiling.paired) time += kPairing;
  if (!candidate.usual || tiling.paired || tiling.flipped) time += kUnusual;
  if (splits > 1)
    time += kLaunch + kSecondLaunch + 4 * real(splits * q.m) * real(q.n) * share / kPartsRate;
  const int64_t most = q.gpu->processors - (tiling.paired ? q.gpu->processors % 2 : 0);
  return {{tiling, splits, tiling.persistent ? std::min(items, most) : items, q.m, q.n}, time};
}

/// Every way to use each tiling that suits.
std::vector<Candidate> candidates_for(const Question& q) {
  const bool tensor_cores = q.bytes <= 2 || q.arithmetic != Arithmetic::Exact;
  List<Candidate> table(kScalar, std::size(kScalar));
  if (tensor_cores) {
    table = q.gpu->architecture == "sm_90" ? List<Candidate>(kHopper, std::size(kHopper))
                                           : List<Candidate>(kAmpere, std::size(kAmpere));
  }
  std::vector<Candidate> all;
  for (Candidate candidate : table) {
    GemmTiling& tiling = candidate.tiling;
    tiling.arithmetic = q.arithmetic;
    if (tensor_cores) tiling.k = static_cast<int16_t>(2 * int64_t{tiling.k} / q.bytes);
    // These would need too many registers, or too much shared memory.
    if ((q.bytes == 8 && tiling.m > 64) ||
        (q.arithmetic == Arithmetic::Stepped && tiling.n > 192) ||
        q.bytes * tiling.stages * (tiling.m + tiling.n) * tiling.k > q.gpu->near_bytes) {
      continue;
    }
    for (int way = 0; way < (tiling.persistent ? 4 : 1); ++way) {
      tiling.paired = (way & 1) != 0;
      tiling.flipped = (way & 2) != 0;
      all.push_back(candidate);
    }
  }
  return all;
}

Answer best_whole(const Question& q, List<Candidate> candidates) {
  Answer best;
  for (const Candidate& candidate : candidates) {
    const auto [down, across] = blocks_of(q, candidate.tiling);
    const int64_t filling = std::min({q.gpu->processors / (q.batch * down * across), kMostSplits,
                                      q.k / (int64_t{4} * candidate.tiling.k)});
    for (const int64_t splits : {int64_t{1}, std::max<int64_t>(q.may_split ? filling : 1, 1)}) {
      const Answer answer = estimate(q, candidate, splits);
      if (answer.time < best.time) best = answer;
    }
  }
  return best;
}

Answer answer(const Question& q) {
  const std::vector<Candidate> candidates = candidates_for(q);
  Answer best = best_whole(q, candidates);
  if (q.whole || q.batch > 1) return best;
  // The model is rough, so a second product must promise a clear gain.
  best.time *= 0.95;
  for (const Candidate& candidate : candidates) {
    const GemmTiling& tiling = candidate.tiling;
    const auto [down, across] = blocks_of(q, tiling);
    const int64_t in_whole_rounds = down * across / q.gpu->processors * q.gpu->processors;
    for (const bool by_rows : {true, false}) {
      const int64_t length = by_rows
                                 ? (in_whole_rounds / across & (tiling.paired ? -2 : -1)) * tiling.m
                                 : in_whole_rounds / down * tiling.n;
      const auto side = by_rows != tiling.flipped ? &Question::m : &Question::n;
      if (length == 0 || length >= q.*side) continue;
      Question first = q;
      Question rest = q;
      first.*side = length;
      rest.*side -= length;
      Answer both = estimate(first, candidate, 1);
      if (both.time + kLaunch > best.time) continue;
      both.time += kSecondLaunch + best_whole(rest, candidates).time;
      if (both.time < best.time) best = both;
    }
  }
  return best;
}

Question question_of(const Gemm& problem, Arithmetic arithmetic, bool whole) {
  return {&chip(problem.device()),
          problem.batch(),
          problem.m(),
          problem.n(),
          problem.k(),
          size_of(problem.a.dtype),
          {waste_of(problem.a), waste_of(problem.b)},
          arithmetic,
          whole};
}

}  // namespace

GemmSchedule choose_schedule(const Gemm& problem, Arithmetic arithmetic, bool whole) {
  const Question question = question_of(problem, arithmetic, whole);
  // Answering takes longer than a launch, and a model asks the same few questions again and again.
  thread_local std::vector<std::pair<Question, GemmSchedule>> recent(256);
  uint64_t hash = 0;
  for (const int64_t size : {question.batch, question.m, question.n, question.k})
    hash = (hash + size) * 0x9E3779B97F4A7C15;
  auto& entry = recent[hash >> 56];
  if (entry.first != question) entry = {question, answer(question).schedule};
  return entry.second;
}

std::vector<GemmSchedule> likely_schedules(const Gemm& problem, Arithmetic arithmetic,
                                           size_t count) {
  const Question question = question_of(problem, arithmetic, false);
  std::vector<Answer> answers;
  for (const Candidate& candidate : candidates_for(question))
    answers.push_back(best_whole(question, {candidate}));
  std::sort(answers.begin(), answers.end(),
            [](const Answer& a, const Answer& b) { return a.time < b.time; });
  std::vector<GemmSchedule> schedules{answer(question).schedule};
  for (const Answer& other : answers) {
    if (schedules.size() < count && other.schedule != schedules[0])
      schedules.push_back(other.schedule);
  }
  return schedules;
}

}  // namespace rushlight::ops
