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

// Times are in microseconds. Those for Hopper, and without tensor cores, were fitted to 19,000
// timings of random products on an H200. Those for Ampere are estimates.

struct Candidate {
  GemmTiling tiling;
  double step;    ///< The arithmetic of a step along k.
  double finish;  ///< To store a block.
  /// Each tiling is a kernel to compile, so the others must be clearly better.
  bool usual = true;
  /// The share that a step takes longer for each factor whose lines run along k.
  double crossing = 0;
};

/// For 16-bit floats. Other types take as many bytes along k.
constexpr Candidate kHopper[] = {
    {{128, 256, 64, 8, 4, true}, 0.595, 2.3},
    {{128, 256, 64, 8, 3, true}, 0.602, 2.24, false},
    {{128, 224, 64, 8, 4, true}, 0.52, 2.09, false},
    {{128, 208, 64, 8, 4, true}, 0.488, 2.02, false},
    {{128, 192, 64, 8, 4, true}, 0.448, 1.7},
    {{128, 160, 64, 8, 5, true}, 0.366, 1.52, false},
    {{128, 144, 64, 8, 6, true}, 0.338, 1.45, false},
    {{128, 128, 64, 8, 5, true}, 0.297, 1.12},
    {{128, 112, 64, 8, 6, true}, 0.261, 1.16, false},
    {{128, 96, 64, 8, 7, true}, 0.23, 0.9, false},
    {{128, 80, 64, 8, 8, true}, 0.203, 0.85, false},
    {{128, 64, 64, 8, 8, true}, 0.155, 0.63, false},
    {{128, 128, 32, 4, 4, true}, 0.19, 0.8, false},
    {{64, 192, 64, 4, 6, true}, 0.21, 0.81, false},
    {{64, 128, 64, 4, 8, true}, 0.15, 0.53},
    {{64, 96, 64, 4, 8, true}, 0.115, 0.43, false},
    {{64, 64, 128, 4, 6, true}, 0.15, 0.33},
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
    {{128, 128, 32, 8, 3}, 2.76, 1.4, false, 0.03},
    {{128, 64, 16, 4, 3}, 0.668, 0.15, true, 0.16},
    {{64, 64, 32, 4, 3}, 0.736, 0.25, true, 0.02},
    {{32, 64, 32, 4, 4}, 0.448, 0.05, false},
    {{32, 32, 32, 4, 4}, 0.352, 0.03},
    {{16, 32, 64, 4, 4}, 0.39, 0.05},
};

constexpr double kLaunch = 2;
constexpr double kPairing = 0.5;
constexpr double kUnusual = 0.3;
/// A further launch, whose start overlaps the kernel ahead.
constexpr double kSum = 1.8;
constexpr double kCopy = 0.9;
constexpr double kSecondProduct = 1.5;
constexpr int64_t kLineBytes = 128;
/// For a multiprocessor to take in a line.
constexpr double kLineTime = 1.01e-3;
/// Each step, for a part of a block that needs an instruction of its own.
constexpr double kNarrowPart = 0.038;
/// The share of a pair's common lines that each of them seems to read.
constexpr double kPairedShare = 0.31;
// Bytes in a microsecond, for each multiprocessor.
constexpr double kCacheRate = 185e3;
constexpr double kOutsideRate = 15.5e3;
constexpr double kMemoryRate = 29e3;
constexpr double kPartsRate = 16e3;
constexpr double kCopyRate = 13e3;
constexpr int64_t kMostSplits = 32;

/// Lines that do not start on 128 bytes straddle those of the cache, and perhaps its sectors.
enum class Start : uint8_t { OnLine, OnSector, Elsewhere };

struct Factor {
  int64_t size = 0;  ///< m or n.
  bool along_k = false;
  Start start = Start::OnLine;

  /// How much dearer than the best its lines are, for a multiprocessor and for the cache.
  double near_waste() const { return std::array{1.0, 1.08, 1.22}[static_cast<size_t>(start)]; }
  double far_waste() const {
    // All the blocks ask for the lines of a thin factor at once.
    return 1 + std::array{0.0, 0.73, 2.3}[static_cast<size_t>(start)] * (size <= 256 ? 2.2 : 1);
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

bool has_tensor_cores(const Question& q) {
  return q.bytes <= 2 || q.arithmetic != Arithmetic::Exact;
}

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

/// How many blocks of a persistent kernel fit in a multiprocessor.
int64_t resident(const Question& q, const GemmTiling& tiling) {
  const int64_t ring = q.bytes * tiling.stages * (tiling.m + tiling.n) * tiling.k;
  return 3 * ring < q.gpu->near_bytes ? 2 : 1;
}

double memory_time(const Question& q, const GemmTiling& tiling, int64_t items) {
  const auto [down, across] = blocks_of(q, tiling);
  // Blocks that ask for a line at about the same time do not all wait for one fetch.
  const auto fetches = [](int64_t readers) {
    return 0.8 + 0.2 * real(std::min<int64_t>(readers, 3));
  };
  const double left = real(q.left(tiling).size);
  const double right = real(q.right(tiling).size);
  const double line = real(q.batch * q.k * q.bytes);
  const double processors = real(q.gpu->processors);
  const bool cached = line * (left + right) < 0.6 * real(q.gpu->far_bytes);
  // Two multiprocessors share a way to the cache, so it is best if all the ways have equal work.
  const bool uneven = 2 * items > q.gpu->processors && items < q.gpu->processors;
  return line * (left * fetches(across) + right * fetches(tiling.paired ? down / 2 : down)) *
         (cached ? 0.89 : 1) * (uneven ? 0.85 + 0.15 * processors / real(items) : 1) / processors /
         kMemoryRate;
}

/// The arithmetic, the loads of a multiprocessor, the cache and the memory work at once, and the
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
  const double empty = left_reads * outside(left, tiling.m, q.bytes) +
                       right_reads * outside(right, tiling.n, q.bytes);
  // Without tensor cores, a block that is alone leaves gaps.
  const double gaps = has_tensor_cores(q) ? 0 : 0.12 / (rounds * rounds);
  const double step =
      candidate.step * (1 + gaps + candidate.crossing * (left.along_k + right.along_k));
  double powers = 0;
  for (const double part :
       {steps * (step + kNarrowPart * narrow * tiling.m / 128),
        steps * kLineTime * real(tiling.k * q.bytes) / kLineBytes *
            (tiling.m * left.near_waste() + (tiling.n + 23 * narrow) * right.near_waste()),
        (left_reads * real(left.size) * left.far_waste() +
         right_reads * real(right.size) * right.far_waste()) /
            kCacheRate,
        q.gpu->architecture == "sm_90" ? empty / kOutsideRate : 0, memory_time(q, tiling, items)}) {
    powers += part * part * part * part;
  }
  double time = kLaunch + std::sqrt(std::sqrt(powers)) + rounds * candidate.finish;
  if (tiling.paired) time += kPairing;
  if (!candidate.usual || tiling.paired || tiling.flipped) time += kUnusual;
  if (splits > 1)
    time += kSum + 4 * real(splits * left.size) * real(right.size) * share / kPartsRate;
  const int64_t most = resident(q, tiling) * q.gpu->processors & (tiling.paired ? -2 : -1);
  return {{tiling, splits, tiling.persistent ? std::min(items, most) : items, q.factors[0].size,
           q.factors[1].size},
          time};
}

/// Every way to use each tiling that suits.
std::vector<Candidate> candidates_for(const Question& q) {
  const bool tensor_cores = has_tensor_cores(q);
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
        (q.arithmetic == Arithmetic::Stepped &&
         tiling.m * tiling.n > (tiling.warps == 8 ? 128 * 192 : 64 * 128)) ||
        q.bytes * tiling.stages * (tiling.m + tiling.n) * tiling.k > q.gpu->near_bytes) {
      continue;
    }
    // Two blocks fit only with narrow results.
    if (tiling.persistent && resident(q, tiling) > 1 && q.bytes != 2) continue;
    // Sums that are added after each step keep the parts of a block from being one instruction.
    if (q.arithmetic == Arithmetic::Stepped && std::popcount<uint16_t>(tiling.n) > 2) continue;
    for (int way = 0; way < (tiling.persistent ? 4 : 1); ++way) {
      tiling.paired = (way & 1) != 0;
      tiling.flipped = (way & 2) != 0;
      if (!tiling.paired || resident(q, tiling) == 1) all.push_back(candidate);
    }
  }
  return all;
}

Answer best_whole(const Question& q, List<Candidate> candidates) {
  Answer best;
  for (const Candidate& candidate : candidates) {
    const auto [down, across] = blocks_of(q, candidate.tiling);
    const int64_t most =
        q.may_split ? std::min(kMostSplits, q.k / (int64_t{4} * candidate.tiling.k)) : 1;
    int64_t tried = 0;
    // Tensor cores are so quick that a second round of parts would not repay their sum.
    for (int64_t rounds = 0; rounds <= (has_tensor_cores(q) ? 1 : 4); ++rounds) {
      const int64_t filling = rounds * q.gpu->processors / (q.batch * down * across);
      const int64_t splits = std::max<int64_t>(std::min(filling, most), 1);
      if (std::exchange(tried, splits) == splits) continue;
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
    if (cost + 5 * kLaunch > best.time) continue;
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
