#include "gpu/kernels.h"
#include "programs.h"

namespace rushlight::test {
namespace {

using namespace ir;

/// No index has a greater magnitude, so none wraps around and each is inside the table.
constexpr int64_t kReach = 1 << 13;
constexpr int64_t kPrograms = 2;

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed), sketch_({.warps = random_.pick({1, 2, 4})}) {}

  Program run() {
    shape_ = Shape{random_.pick<int64_t>({1, 1, 2, 4, 16}), random_.pick<int64_t>({4, 16, 32, 64})};
    if (random_.one_in(3)) std::swap(shape_[0], shape_[1]);
    const DType dtype = random_.pick({f32, f32, i32, f16, i64, DType::Int8});
    table_ = sketch_.buffer(dtype, 2 * kReach + 16) + kReach;
    scratch_ = sketch_.buffer(dtype, kPrograms * 2 * count()) + program_id(0) * (2 * count());
    for (int64_t left = random_.between(2, 8); left > 0; --left) {
      random_.one_in(5) ? loop() : step();
    }
    keep_values(0);
    keep(index().tile);
    return sketch_.finish({kPrograms});
  }

 private:
  struct Index {
    Tile tile;
    int64_t bound;  ///< On its magnitude.
  };

  int64_t count() const { return shape_[0] * shape_[1]; }
  Tile rows() const { return arange(shape_[0]).unsqueeze(1); }
  Tile columns() const { return arange(shape_[1]).unsqueeze(0); }

  Index number() {
    const auto value = random_.pick<int64_t>({0, 1, 2, 3, 4, 4, 5, 8, 8, 16, 24, 32, -1, -4, -16});
    if (random_.one_in(2)) return {full({}, value, i32), std::abs(value)};
    const int64_t factor = value == 0 ? 16 : value & -value;
    return {sketch_.number(value, random_.one_in(3) ? 1 : factor).to(i32), std::abs(value)};
  }

  Index operand() {
    if (!indices_.empty() && !random_.one_in(3)) return random_.pick_from(indices_);
    switch (random_.below(6)) {
      case 0: return {rows(), shape_[0]};
      case 1: return {arange(count()).reshape(shape_), count()};
      case 2: return {program_id(0) * shape_[1] + columns(), kPrograms * shape_[1]};
      case 3: return {rows() * shape_[1] + columns(), count()};
      default: return {columns(), shape_[1]};
    }
  }

  Index changed(const Index& x) {
    const Index y = random_.one_in(3) ? operand() : number();
    const int64_t larger = std::max(x.bound, y.bound);
    const int64_t places = random_.below(5);
    using enum Opcode;
    switch (random_.below(12)) {
      case 0:
      case 1: return {x.tile + y.tile, x.bound + y.bound};
      case 2: return {random_.one_in(2) ? x.tile - y.tile : y.tile - x.tile, x.bound + y.bound};
      case 3: return {x.tile * y.tile, x.bound * y.bound};
      case 4: return {elementwise(Div, {x.tile, y.tile}), x.bound};
      // A GPU may assume that the modulus of an address is not 0.
      case 5: return {elementwise(Rem, {x.tile, where(y.tile == 0, 1024, y.tile)}), x.bound};
      case 6: return {elementwise(random_.pick({Shl, Shr}), {x.tile, places}), x.bound << places};
      case 7: return {elementwise(random_.pick({And, Or, Xor}), {x.tile, y.tile}), 2 * larger + 1};
      case 8: return {elementwise(random_.pick({Min, Max}), {x.tile, y.tile}), larger};
      case 9: return {where(comparison(), x.tile, y.tile), larger};
      case 10: return {elementwise(random_.pick({Neg, Abs, Not}), {x.tile}), x.bound + 1};
      default: return {rearranged(x.tile).to(random_.pick({i32, i64})), x.bound};
    }
  }

  Tile rearranged(const Tile& x) {
    if (random_.one_in(2)) return x;
    const Tile whole = x.broadcast(shape_);
    return random_.one_in(2) ? whole.transposed().reshape(shape_)
                             : whole.reshape({shape_[1], shape_[0]}).transposed();
  }

  Index index() {
    Index x = operand();
    for (int64_t left = random_.below(4); left > 0; --left) {
      if (const Index next = changed(x); next.bound < kReach) x = next;
    }
    indices_.push_back(x);
    return x;
  }

  Tile comparison() {
    using enum Opcode;
    const Tiles sides{operand().tile, (random_.one_in(4) ? operand() : number()).tile};
    const int64_t first = random_.below(2);
    return elementwise(random_.pick({Lt, Lt, Le, Gt, Ge, Eq, Ne}),
                       {sides[first], sides[1 - first]});
  }

  Tile mask() {
    if (random_.one_in(3)) return full({}, true, i1);
    const Tile first = comparison();
    if (random_.one_in(2)) return first;
    return random_.one_in(4) ? first | ~comparison() : first & comparison();
  }

  /// Pointers into this program's scratch memory, no two of them equal.
  Tile places() {
    Tile order = rearranged(rows() * shape_[1] + columns());
    if (random_.one_in(5)) order = random_.one_in(2) ? count() - 1 - order : order ^ 1;
    return scratch_ + (order + random_.pick<int64_t>({0, 0, 1, 4, count()}));
  }

  Tile value() {
    if (values_.empty()) return index().tile.broadcast(shape_).to(scratch_.dtype());
    const Tile earlier = rearranged(random_.pick_from(values_));
    return random_.one_in(2) ? earlier : earlier + random_.pick_from(values_);
  }

  void step() {
    const int64_t choice = random_.below(4);
    const Tile pointers = choice < 2 ? table_ + index().tile.broadcast(shape_) : places();
    const Tile wanted = mask();
    if (choice < 3) return values_.push_back(load(pointers, wanted, 3));
    const Tile stored = value();
    barrier();
    store(pointers, stored, wanted);
    barrier();
  }

  void loop() {
    const size_t outer_values = values_.size();
    const Index start = index();
    const Index stride = number();
    if (start.bound + 3 * stride.bound >= kReach) return;
    Var moving = start.tile;
    Var carried = value();
    const std::vector<Index> outer_indices = indices_;
    const Tile first = number().tile;
    const auto pace = random_.pick<int64_t>({1, 2, 4, 16});
    for (const Tile counter : steps(first, first + pace * random_.between(0, 3), pace)) {
      indices_.push_back({counter + columns(), 160});
      indices_.push_back({moving, start.bound + 3 * stride.bound});
      values_.push_back(carried);
      for (int64_t left = random_.between(1, 3); left > 0; --left) step();
      carried = value();
      moving += stride.tile;
      keep_values(outer_values);
    }
    indices_ = outer_indices;
    indices_.push_back({moving, start.bound + 3 * stride.bound});
    values_.push_back(carried);
  }

  void keep(const Tile& x) {
    const Tile out = sketch_.buffer(x.dtype(), kPrograms * count()) + program_id(0) * count();
    store(out + (rows() * shape_[1] + columns()), x, random_.one_in(3) ? mask() : Operand(true));
  }

  void keep_values(size_t first) {
    for (size_t i = first; i < values_.size(); ++i) keep(values_[i]);
    values_.resize(first);
  }

  Random random_;
  Sketch sketch_;
  Shape shape_;
  Tile table_;
  Tile scratch_;
  std::vector<Index> indices_;
  std::vector<Tile> values_;
};

}  // namespace

Program index_program(uint64_t seed) { return Generator(seed).run(); }

}  // namespace rushlight::test
