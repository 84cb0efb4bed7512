#include "rushlight/ops/matmul/simt_tiling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "rushlight/ops/determinism.h"

namespace rushlight::ops {
namespace {

// Times are in microseconds. Those for Hopper were fitted to 14,000 timings of random products, and
// are off by a twentieth on average. Those for Ampere are estimates.

struct Candidate {
  GemmTiling tiling;
  double step;    ///< The arithmetic of a step along k.
  double finish;  ///< To store a block.
  /// Each tiling is a kernel to compile, so the others must be clearly better.
  bool usual = true;
};

/// For 16-bit floats. Other types take as many bytes along k.
constexpr Candidate kHopper[] = {
    {{128, 256, 64, 8, 4, true}, 0.59, 2.33},
    {{128, 256, 64, 8, 3, true}, 0.601, 2.25, false},
    {{128, 224, 64, 8, 4, true}, 0.522, 2.09, false},
    {{128, 208, 64, 8, 4, true}, 0.488, 2.03, false},
    {{128, 192, 64, 8, 4, true}, 0.45, 1.7},
    {{128, 160, 64, 8, 5, true}, 0.368, 1.52, false},
    {{128, 144, 64, 8, 6, true}, 0.335, 1.45, false},
    {{128, 128, 64, 8, 5, true}, 0.298, 1.13},
    {{128, 112, 64, 8, 6, true}, 0.262, 1.17, false},
    {{128, 96, 64, 8, 7, true}, 0.228, 0.92, false},
    {{128, 80, 64, 8, 8, true}, 0.2, 0.87, false},
    {{128, 64, 64, 8, 8, true}, 0.155, 0.6, false},
    {{64, 192, 64, 4, 6, true}, 0.215, 0.84, false},
    {{64, 128, 64, 4, 8, true}, 0.148, 0.54},
    {{64, 96, 64, 4, 8, true}, 0.112, 0.41, false},
    {{64, 64, 128, 4, 6, true}, 0.149, 0.32},
    {{64, 32, 128, 4, 4}, 0.2, 0.12, false},
    {{16, 64, 128, 4, 5}, 0.15, 0.05, false},
    {{16, 32, 256, 4, 4}, 0.27, 0.03},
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

constexpr double kLaunch = 2.3;
constexpr double kPairing = 0.45;
constexpr double kUnusual = 0.5;
/// A further launch, whose start overlaps the kernel ahead.
constexpr double kSum = 2.2;
constexpr double kCopy = 0.9;
constexpr double kSecondProduct = 1.5;
constexpr int64_t kLineBytes = 128;
/// For a multiprocessor to take in a line.
constexpr double kLineTime = 0.98e-3;
/// Each step, for a part of a block that needs an instruction of its own.
constexpr double kNarrowPart = 0.04;
/// The share of a pair's common lines that each of them seems to read.
constexpr double kPairedShare = 0.45;
// Bytes in a microsecond, for each multiprocessor.
constexpr double kCacheRate = 163e3;
constexpr double kOutsideRate = 16.5e3;
constexpr double kMemoryRate = 28e3;
constexpr double kPartsRate = 17e3;
constexpr double kCopyRate = 13e3;
constexpr int64_t kMostSplits = 32;

/// Lines that do not start on 128 bytes straddle those of the cache, and perhaps its sectors.
enum class Start : uint8_t { OnLine, OnSector, Elsewhere };

struct Factor {
  int64_t size = 0;  ///< m or n.
  bool along_k = false;
  Start start = Start::OnLine;

  /// How much dearer than the best its lines are, for a multiprocessor and for the cache.
  double near_waste() const { return std::array{1.0, 1.09, 1.17}[static_cast<size_t>(start)]; }
  double far_waste() const {
    // All the blocks ask for the lines of a thin factor at once.
    return 1 + std::array{0.0, 0.63, 1.9}[static_cast<size_t>(start)] * (size <= 256 ? 1.9 : 1);
  }

  friend bool operator==(const Factor&, const Factor&) = default;
};

/// All that a schedule depends on.
struct Question {
  const runtime::Chip* gpu = nullptr;
  int64_t batch = 0;
  std::array<Factor, 2> factors;
  int64_t k = 0;
  int64_t bytes = 0;
  Arithmetic arithmetic = Arithmetic::Exact;
  bool whole = false;
  bool may_split = !must_be_deterministic;

  /// The factor whose lines a block has for its rows, and the one for its columns.
  const Factor& left(const GemmTiling& tiling) const { return factors[tiling.flipped ? 1 : 0]; }
  const Factor& right(const GemmTiling& tiling) const { return factors[tiling.flipped ? 0 : 1]; }

  friend bool operator==(const Question&, const Question&) = default;
};

struct Answer {
  GemmSchedule schedule{};
  double time = std::numeric_limits<double>::infinity();
};

double real(int64_t count) { return static_cast<double>(count); }

Factor factor_of(const Strided& operand, size_t depth) {
  const int64_t line = std::max(operand.strides[1], operand.strides[2]) * size_of(operand.dtype);
  const Start start = line % 32 == 0 ? Start::OnSector : Start::Elsewhere;
  return {operand.sizes[3 - depth], operand.strides[depth] == 1,
          line % kLineBytes == 0 ? Start::OnLine : start};
}

/// How many rows or columns of the last block lie outside `factor`. A line that is cut short is
/// free.
double outside(const Factor& factor, int64_t block, int64_t bytes) {
  const int64_t count = last_start(factor.size, block, factor.along_k, bytes) + block - factor.size;
  return real(factor.along_k ? count : count - count % (kLineBytes / bytes));
}

/// How many blocks there are down and across the result, or its transpose.
std::pair<int64_t, int64_t> blocks_of(const Question& q, const GemmTiling& tiling) {
  return {round_up(ceil_div(q.left(tiling).size, tiling.m), tiling.paired ? 2 : 1),
          ceil_div(q.right(tiling).size, tiling.n)};
}

/// The tensor cores, the loads of a multiprocessor, the cache and the memory work at once, and the
/// slowest sets most of the time.
Answer estimate(const Question& q, const Candidate& candidate, int64_t splits) {
  const GemmTiling& tiling = candidate.tiling;
  const Factor& left = q.left(tiling);
  Factor right = q.right(tiling);
  const auto [down, across] = blocks_of(q, tiling);
  const int64_t items = q.batch * down * across * splits;
  const double rounds = real(ceil_div(items, q.gpu->processors));
  const double steps = rounds * real(ceil_div(ceil_div(q.k, splits), tiling.k));
  const double share = real(q.batch) / real(q.gpu->processors);
  const double line = real(q.k * q.bytes) * share;

  const int narrow = right.along_k || std::has_single_bit<uint16_t>(tiling.n)
                         ? 0
                         : std::popcount<uint16_t>(tiling.n % (kLineBytes / q.bytes));
  if (narrow > 0 && across > 1) right.start = std::max(right.start, Start::OnSector);
  const double left_reads = line * real(across);
  const double right_reads = line * real(down) * (tiling.paired ? kPairedShare : 1);
  const bool cached =
      real(q.batch * q.k * q.bytes) * real(left.size + right.size) < 0.6 * real(q.gpu->far_bytes);
  const double empty = left_reads * outside(left, tiling.m, q.bytes) +
                       right_reads * outside(right, tiling.n, q.bytes);
  double powers = 0;
  for (const double part :
       {steps * (candidate.step + kNarrowPart * narrow * tiling.m / 128),
        steps * kLineTime * real(tiling.k * q.bytes) / kLineBytes *
            (tiling.m * left.near_waste() + (tiling.n + 18 * narrow) * right.near_waste()),
        (left_reads * real(left.size) * left.far_waste() +
         right_reads * real(right.size) * right.far_waste()) /
            kCacheRate,
        q.gpu->architecture == "sm_90" ? empty / kOutsideRate : 0,
        line * real(left.size + right.size) * (cached ? 0.85 : 1) / kMemoryRate}) {
    powers += part * part * part * part;
  }
  double time = kLaunch + std::sqrt(std::sqrt(powers)) + rounds * candidate.finish;
  if (tiling.paired) time += kPairing;
  if (!candidate.usual || tiling.paired || tiling.flipped) time += kUnusual;
  if (splits > 1)
    time += kSum + 4 * real(splits * left.size) * real(right.size) * share / kPartsRate;
  const int64_t most = q.gpu->processors - (tiling.paired ? q.gpu->processors % 2 : 0);
  return {{tiling, splits, tiling.persistent ? std::min(items, most) : items, q.factors[0].size,
           q.factors[1].size},
          time};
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
        (q.arithmetic == Arithmetic::Stepped && tiling.n > (tiling.warps == 8 ? 192 : 128)) ||
        q.bytes * tiling.stages * (tiling.m + tiling.n) * tiling.k > q.gpu->near_bytes) {
      continue;
    }
    // Sums that are added after each step keep the parts of a block from being one instruction.
    if (q.arithmetic == Arithmetic::Stepped && std::popcount<uint16_t>(tiling.n) > 2) continue;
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

/// `best`, unless it pays to copy factors whose lines start badly.
Answer best_realigned(const Question& q, List<Candidate> candidates, Answer best) {
  for (const std::array<bool, 2> copied : {std::array{true, false}, {false, true}, {true, true}}) {
    Question after = q;
    double cost = 0;
    for (size_t i = 0; i < 2; ++i) {
      if (!copied[i]) continue;
      const double bytes = real(q.batch * q.k * q.bytes) * real(q.factors[i].size);
      const bool is_needless =
          std::exchange(after.factors[i].start, Start::OnLine) == Start::OnLine;
      cost += is_needless ? best.time : kCopy + bytes / real(q.gpu->processors) / kCopyRate;
    }
    // The host needs longer for a launch than a small product takes.
    if (cost + 4 * kLaunch > best.time) continue;
    Answer both = best_whole(after, candidates);
    both.time += cost;
    both.schedule.realigned = copied;
    if (both.time < best.time) best = both;
  }
  return best;
}

Answer answer(const Question& q) {
  const std::vector<Candidate> candidates = candidates_for(q);
  Answer best = best_whole(q, candidates);
  if (q.whole) return best;
  best = best_realigned(q, candidates, best);
  if (q.batch > 1) return best;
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
      const size_t side = by_rows != tiling.flipped ? 0 : 1;
      if (length == 0 || length >= q.factors[side].size) continue;
      Question first = q;
      Question rest = q;
      first.factors[side].size = length;
      rest.factors[side].size -= length;
      Answer both = estimate(first, candidate, 1);
      if (both.time + kLaunch > best.time) continue;
      both.time += kSecondProduct + best_whole(rest, candidates).time;
      if (both.time < best.time) best = both;
    }
  }
  return best;
}

Question question_of(const Gemm& problem, Arithmetic arithmetic, bool whole) {
  return {&chip(problem.device()),
          problem.batch(),
          {factor_of(problem.a, 2), factor_of(problem.b, 1)},
          problem.k(),
          size_of(problem.a.dtype),
          arithmetic,
          whole};
}

}  // namespace

int64_t last_start(int64_t size, int64_t block, bool along_k, int64_t element_bytes) {
  const int64_t unit = along_k ? kStartUnit : std::max(kLineBytes / element_bytes, kStartUnit);
  return std::min(round_up(std::max<int64_t>(size - block, 0), unit),
                  (ceil_div(size, block) - 1) * block);
}

GemmSchedule choose_schedule(const Gemm& problem, Arithmetic arithmetic, bool whole) {
  const Question question = question_of(problem, arithmetic, whole);
  // Answering takes longer than a launch, and a model asks the same few questions again and again.
  thread_local std::vector<std::pair<Question, GemmSchedule>> recent(256);
  uint64_t hash = 0;
  for (const int64_t size : {problem.batch(), problem.m(), problem.n(), problem.k()})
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
