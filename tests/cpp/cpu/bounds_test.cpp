// Random kernels over wide tiles that are mostly out of bounds, where the lowering skips the most.

#include "cpu/levels.h"
#include "cpu/sketch.h"
#include "rushlight/ir/control.h"

namespace rushlight::test {
namespace {

using namespace ir;

class BoundedKernel {
 public:
  explicit BoundedKernel(uint64_t seed)
      : random_(seed),
        sketch_({.streaming = random_.one_in(2)}),
        rows_(random_.pick<int64_t>({1, 1, 3, 8})),
        columns_(random_.pick<int64_t>({64, 128, 200, 256})) {
    for (int i = 0; i < 2; ++i) tiles_.push_back(loaded());
    for (int i = 0; i < 6; ++i) tiles_.push_back(step(true));
    for (int i = 0; i < 2; ++i) array().store({offset(), offset()}, tiles_[tiles_.size() - 1 - i]);
  }

  testing::AssertionResult matches(runtime::Backend& backend) { return sketch_.matches(backend); }

 private:
  int64_t some(int64_t size) {
    return random_.between(1, random_.one_in(3) ? size + 9 : size / 4 + 1);
  }
  Tile offset() { return sketch_.number(random_.one_in(4) ? random_.between(-3, 3) : 0); }
  Tile any() {
    return tiles_[tiles_.size() - 1 - random_.below(std::min<size_t>(tiles_.size(), 4))];
  }

  Array array() {
    const int64_t rows = some(rows_) + 1;
    const int64_t columns = some(columns_);
    return sketch_.matrix(i32, rows, columns, random_.pick({'n', 'n', 'n', 't', 's'}));
  }

  Tile loaded() { return array().load({offset(), offset()}, {rows_, columns_}, random_.below(3)); }
  Tile prefix() { return arange(columns_) < sketch_.number(some(columns_) - 1, i32); }

  Tile loaded_by_pointer() {
    const int64_t count = some(columns_);
    const Tile index = arange(columns_) + sketch_.number(random_.between(-20, 3), i32);
    const Tile mask = (index >= 0) & (index < sketch_.number(count, i32));
    return load(sketch_.memory(i32, count) + index, mask, any());
  }

  Tile looped() {
    const size_t before = tiles_.size();
    Var a = any();
    Var b = zeros({rows_, columns_}, i32);
    for (const Tile i : steps(sketch_.number(random_.below(4), i32))) {
      tiles_.insert(tiles_.end(), {a, b + i});
      tiles_.push_back(step(false));
      when(i != 1, [&] { a = step(false); });
      b = step(false);
    }
    tiles_.resize(before);
    return random_.one_in(2) ? a + b : Tile(b);
  }

  Tile step(bool may_loop) {
    const Tile x = any();
    const Tile y = any();
    switch (random_.below(may_loop ? 11 : 9)) {
      case 0: return x + loaded();
      case 1: return loaded_by_pointer();
      case 2: return x * 5 - y;
      case 3: return (x * 7 + y) / 3;  // Costly enough to be kept in a buffer.
      case 4: return where(prefix(), x, y);
      case 5: return x + sum(y).unsqueeze(1);
      case 6: return x - max(y).unsqueeze(1);
      case 7: return x + sum(y, 0);
      case 8: return where(prefix() & (x > y), x, 4);
      default: return looped();
    }
  }

  Random random_;
  Sketch sketch_;
  int64_t rows_;
  int64_t columns_;
  std::vector<Tile> tiles_;
};

using Bounds = AtEachLevel;

TEST_P(Bounds, RandomKernelsMatchTheInterpreter) {
  for (const int64_t seed : seeds(12)) {
    ASSERT_TRUE(BoundedKernel(seed).matches(backend())) << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Bounds, AtEachLevel::levels(), AtEachLevel::name);

}  // namespace
}  // namespace rushlight::test
