#include "gpu/kernels.h"
#include "programs.h"

// Factors are whole numbers from -4 to 3, and there are few steps, so every sum is exact.

namespace rushlight::test {
namespace {

using namespace ir;

constexpr int64_t kMaxTrips = 4;

class Generator {
 public:
  explicit Generator(uint64_t seed)
      : random_(seed),
        sketch_({.warps = random_.pick({1, 2, 4, 4, 4, 8}), .stages = random_.pick({1, 2, 3, 4})}),
        dtype_(random_.pick({bf16, bf16, f16, f32, f32, f64, DType::Int8, DType::Float8E4M3FN})),
        wide_(is_float(dtype_) ? compute_type(dtype_) : i32),
        sides_{random_.pick<int64_t>({16, 32, 64, 64}), random_.pick<int64_t>({8, 16, 32})} {}

  Program run() {
    trip_ = full({}, 0, i32);
    for (int64_t left = random_.between(1, 3); left > 0; --left) {
      random_.one_in(2) ? loop() : step();
    }
    keep_sums(0);
    return sketch_.finish();
  }

 private:
  int64_t side() { return random_.pick_from(sides_); }

  /// A block that moves with the innermost loop, and that may reach past its matrix.
  Tile loaded(DType dtype, int64_t rows, int64_t columns) {
    const bool down = random_.one_in(2);
    const int64_t short_by = random_.pick({0, 0, 3});
    const bool by_columns = random_.one_in(3);
    const Array from =
        sketch_.matrix(dtype, rows * (down ? kMaxTrips : 1) - short_by,
                       columns * (down ? 1 : kMaxTrips) - short_by, by_columns, !random_.one_in(5));
    const Tile row = trip_ * (down ? rows : 0);
    const Tile column = trip_ * (down ? 0 : columns);
    const int64_t padding = random_.pick({0, 0, 0, 1});
    if (!random_.one_in(3)) return from.load({row, column}, {rows, columns}, padding);
    const Tiles at{(row + arange(rows)).unsqueeze(1), (column + arange(columns)).unsqueeze(0)};
    return load(from.pointers({at[0], at[1]}), (at[0] < from.size(0)) & (at[1] < from.size(1)),
                padding);
  }

  Tile earlier(const std::vector<Tile>& pool, int64_t rows, int64_t columns) {
    for (int tries = pool.empty() ? 0 : 2; tries > 0; --tries) {
      const Tile x = random_.pick_from(pool);
      if (x.shape() == Shape{columns, rows} && random_.one_in(2)) return x.transposed();
      if (x.shape() == Shape{rows, columns}) return x;
    }
    return {};
  }

  Tile factor(int64_t rows, int64_t columns) {
    const bool is_computed = random_.one_in(3);
    Tile x = earlier(is_computed ? sums_ : factors_, rows, columns);
    if (!x.defined()) {
      x = loaded(dtype_, rows, columns);
    } else if (is_computed) {
      x = ((x.to(i32) & 7) - 4).to(dtype_);
    }
    factors_.push_back(x);
    return x;
  }

  Tile addend(int64_t rows, int64_t columns) {
    if (const Tile x = earlier(sums_, rows, columns); x.defined()) return x;
    return random_.one_in(3) ? loaded(wide_, rows, columns) : zeros({rows, columns}, wide_);
  }

  Tile accumulated(const Tile& sum) {
    const Shape shape = sum.shape();
    const int64_t depth = side();
    const Tiles factors{factor(shape[0], depth), factor(depth, shape[1])};
    const DotPrecision precision = random_.pick({DotPrecision::Exact, DotPrecision::Tf32});
    if (!random_.one_in(4)) return dot(factors[0], factors[1], sum, precision);
    return sum + dot(factors[0], factors[1], zeros(shape, wide_), precision);
  }

  Tile changed(const Tile& sum) {
    const Shape shape = sum.shape();
    const int64_t axis = random_.below(2);
    switch (random_.below(10)) {
      case 0: return (sum - max(sum, axis).unsqueeze(axis)) % 64;
      case 1: return addend(shape[0], shape[1]) - sum;
      case 2: return through_memory(sum);
      case 3: {
        Var result = sum;
        const size_t outer = factors_.size();
        when(trip_ != sketch_.number(random_.below(2)), [&] { result = accumulated(sum); });
        factors_.resize(outer);
        return result;
      }
      default: return accumulated(sum);
    }
  }

  /// Multiplies by what the last round stored, and stores for the next.
  Tile through_memory(const Tile& sum) {
    const Shape shape = sum.shape();
    const Array memory = sketch_.matrix(dtype_, shape[0], shape[1]);
    const Tile left = memory.load({0, 0}, shape);
    barrier();
    memory.store({0, 0}, factor(shape[0], shape[1]));
    barrier();
    return dot(left, factor(shape[1], shape[1]), sum);
  }

  Tile start() {
    const int64_t rows = side();
    return addend(rows, side());
  }

  void step() { sums_.push_back(changed(accumulated(start()))); }

  void loop() {
    Var first = start();
    Var second = start();
    const size_t outer_sums = sums_.size();
    const size_t outer_factors = factors_.size();
    const Tile outer_trip = trip_;
    for (const Tile trip : steps(sketch_.number(random_.between(0, kMaxTrips)).to(i32))) {
      trip_ = trip;
      if (random_.one_in(3)) sums_.push_back(first);
      first = changed(first);
      if (random_.one_in(3)) sums_.push_back(first);
      if (random_.one_in(2)) second = changed(second);
      if (first.type() == second.type() && random_.one_in(4)) {
        const Tile saved = first;
        first = second;
        second = saved;
      }
      if (random_.one_in(3)) keep_sums(outer_sums);
    }
    trip_ = outer_trip;
    factors_.resize(outer_factors);
    sums_.resize(outer_sums);
    sums_.insert(sums_.end(), {first, second});
  }

  /// Adding 0 settles the sign of a zero.
  void keep_sums(size_t first) {
    for (size_t i = first; i < sums_.size(); ++i) {
      const Shape shape = sums_[i].shape();
      sketch_.matrix(wide_, shape[0], shape[1], random_.one_in(4)).store({0, 0}, sums_[i] + 0);
    }
  }

  Random random_;
  Sketch sketch_;
  DType dtype_;
  DType wide_;
  std::array<int64_t, 2> sides_;
  Tile trip_;
  std::vector<Tile> factors_;
  std::vector<Tile> sums_;
};

}  // namespace

Program matrix_program(uint64_t seed) { return Generator(seed).run(); }

}  // namespace rushlight::test
