#include "rushlight/compiler/simt/dot_layout.h"

#include <algorithm>

namespace rushlight::compiler::simt {
namespace {

using Unit = DotPlan::Unit;

/// The bits of the row and column numbers that no thread bit has taken yet.
class Tiling {
 public:
  Tiling(int64_t m, int64_t n)
      : rows_(dimension_bits({m, n}, 0)), columns_(dimension_bits({m, n}, 1)) {}

  Bits take_row() { return take(rows_); }
  Bits take_column() { return take(columns_); }
  Bits take_last_column() {
    const Bits bit = std::bit_floor(columns_);
    columns_ &= ~bit;
    return bit;
  }
  int rows() const { return std::popcount(rows_); }
  int columns() const { return std::popcount(columns_); }

 private:
  static Bits take(Bits& bits) { return lowest_bit(std::exchange(bits, bits & (bits - 1))); }

  Bits rows_;
  Bits columns_;
};

bool fits_tensor_cores(const DotProblem& problem) {
  const DType element = problem.element;
  const bool fp8 = element == DType::Float8E4M3FN || element == DType::Float8E5M2;
  // Those for fp8 keep fewer bits of the sum than an f32 has.
  const bool supported =
      element == DType::Float16 || element == DType::BFloat16 || element == DType::Int8 ||
      ((element == DType::Float32 || fp8) && problem.precision == ir::DotPrecision::Tf32);
  return supported && problem.m >= 16 && problem.n >= 8 && problem.k * size_of(element) >= 32;
}

bool fits_groups(const DotProblem& problem, int32_t warps, const Target& target) {
  // Groups that split the columns each need a whole swizzled row of B.
  const int64_t places = problem.m / 64 * std::max<int64_t>(problem.n / 64, 1);
  // Only 16-bit operands can be read transposed.
  const bool readable =
      size_of(problem.element) == 2 || !(problem.m_contiguous || problem.n_contiguous);
  return target.architecture == 90 && readable && problem.n >= 16 && warps >= kGroupWarps &&
         warps / kGroupWarps <= places;
}

/// Each warp holds blocks of 16 by 8, as both kinds of matrix instruction define them.
Layout tensor_core_layout(const DotProblem& problem, Unit unit, int thread_bits) {
  Tiling tiling(problem.m, problem.n);
  Layout layout;
  tiling.take_column();
  for (int t = 0; t < kLaneBits; ++t)
    layout.threads[t] = t < 2 ? tiling.take_column() : tiling.take_row();
  tiling.take_row();
  for (int t = kLaneBits; t < thread_bits; ++t) {
    // Square parts need the fewest operands.
    const bool row = unit == Unit::Group || problem.by_rows ||
                     tiling.rows() + 1 >= tiling.columns() || tiling.columns() == 0;
    layout.threads[t] = row && tiling.rows() > 0 ? tiling.take_row() : tiling.take_last_column();
  }
  return layout;
}

/// A thread keeps a few neighbours along a dimension that shared memory can give it in one vector.
Layout fma_layout(const DotProblem& problem, int thread_bits) {
  Tiling counting(problem.m, problem.n);
  std::array<bool, kMaxThreadBits> by_row{};
  for (int t = 0; t < thread_bits; ++t) {
    const bool wanted =
        t < kLaneBits ? t >= 3 : problem.by_rows || counting.rows() >= counting.columns();
    by_row[t] = counting.columns() == 0 || (wanted && counting.rows() > 0);
    by_row[t] ? counting.take_row() : counting.take_column();
  }
  Tiling tiling(problem.m, problem.n);
  const int vector = log2_of(kVectorBytes / size_of(problem.element));
  for (int i = 0; problem.m_contiguous && i < std::min(vector, counting.rows()); ++i)
    tiling.take_row();
  for (int i = 0; problem.n_contiguous && i < std::min(vector, counting.columns()); ++i)
    tiling.take_column();
  Layout layout;
  for (int t = 0; t < thread_bits; ++t)
    layout.threads[t] = by_row[t] ? tiling.take_row() : tiling.take_column();
  return layout;
}

}  // namespace

DotPlan plan_dot(const DotProblem& problem, int32_t warps, const Target& target) {
  const int thread_bits = kLaneBits + log2_of(warps);
  DotPlan plan;
  if (!target.is_portable() && fits_tensor_cores(problem))
    plan.unit = fits_groups(problem, warps, target) ? Unit::Group : Unit::Warp;
  plan.result = plan.unit == Unit::Thread ? fma_layout(problem, thread_bits)
                                          : tensor_core_layout(problem, plan.unit, thread_bits);

  const auto n = static_cast<Bits>(problem.n);
  for (int t = 0; t < thread_bits; ++t) {
    plan.a.threads[t] = plan.result.threads[t] / n * static_cast<Bits>(problem.k);
    plan.b.threads[t] = plan.result.threads[t] % n;
  }
  if (plan.unit != Unit::Thread) {
    // Four lanes hold consecutive words along k.
    const auto word = static_cast<Bits>(4 / size_of(problem.element));
    std::copy_n(std::array{word, 2 * word}.begin(), 2, plan.a.threads.begin());
    std::copy_n(std::array<Bits, kLaneBits>{word * n, 2 * word * n, 1, 2, 4}.begin(), kLaneBits,
                plan.b.threads.begin());
  }
  return plan;
}

int64_t most_group_columns(int32_t warps, bool fed) {
  if (warps > 4 * kGroupWarps) return 64;
  return warps > 2 * kGroupWarps || (warps == kGroupWarps && fed) ? 128 : 256;
}

}  // namespace rushlight::compiler::simt
