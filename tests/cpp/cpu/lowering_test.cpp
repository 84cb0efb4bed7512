// Kernels aimed at each choice that the lowering makes.

#include "cpu/levels.h"
#include "cpu/tiled_product.h"
#include "rushlight/ir/control.h"

namespace rushlight::test {
namespace {

using namespace ir;

constexpr DType bf16 = DType::BFloat16;

class Lowering : public AtEachLevel {
 protected:
  testing::AssertionResult multiplies(DType dtype, std::string_view layout, Sizes tile, Sizes whole,
                                      int padding = 0) {
    Sketch sketch;
    return sketch.matches(backend(), tiled_product(sketch, dtype, layout, tile, whole, padding));
  }
};

TEST_P(Lowering, DotInEachLayout) {
  for (const char* layout : {"nn", "nt", "tn", "ss"}) {
    EXPECT_TRUE(multiplies(f32, layout, {64, 128, 32}, {77, 149, 45})) << layout;
  }
}

TEST_P(Lowering, DotWithFewRowsOrColumns) {
  for (const char* layout : {"nn", "nt"}) {
    EXPECT_TRUE(multiplies(f32, layout, {1, 256, 64}, {2, 401, 101})) << layout;
    EXPECT_TRUE(multiplies(f32, layout, {8, 64, 128}, {15, 71, 150})) << layout;
    EXPECT_TRUE(multiplies(f32, layout, {16, 1, 32}, {21, 2, 41})) << layout;
  }
}

TEST_P(Lowering, DotOfEachType) {
  for (const DType dtype : {bf16, DType::Float16, DType::Float8E4M3FN, f64, DType::Int8}) {
    EXPECT_TRUE(multiplies(dtype, "nt", {2, 8, 32}, {3, 11, 37})) << to_string(dtype);
    EXPECT_TRUE(multiplies(dtype, "nn", {2, 32, 8}, {3, 43, 11})) << to_string(dtype);
  }
  for (const char* layout : {"nn", "nt", "tn"}) {
    // An odd depth leaves half a pair, and makes the rows' stride odd.
    for (const int64_t depth : {45, 70}) {
      EXPECT_TRUE(multiplies(bf16, layout, {48, 64, 32}, {55, 83, depth})) << layout << depth;
    }
  }
  EXPECT_TRUE(multiplies(bf16, "nt", {4, 16, 64}, {7, 19, 100}));
}

TEST_P(Lowering, DotOfBytesInGroups) {
  for (const char* layout : {"nn", "nt", "tn"}) {
    EXPECT_TRUE(multiplies(DType::Int8, layout, {20, 80, 64}, {27, 99, 77})) << layout;
  }
  EXPECT_TRUE(multiplies(DType::Int8, "nn", {16, 16, 12}, {17, 30, 25}, 1));
}

TEST_P(Lowering, DotOfRowsThatGoBackByPartOfAGroup) {
  for (const DType dtype : {bf16, DType::Int8}) {
    Sketch sketch;
    const auto backwards = [&] {
      const Tile last_row = sketch.memory(dtype, 31 * 67 + 64) + 31 * 67;
      return Array{
          last_row, {sketch.number(32), sketch.number(64)}, {full({}, -67, i64), full({}, 1, i64)}};
    };
    const Tile a = backwards().load({0, 0}, {32, 64});
    const Tile b = backwards().transposed().load({0, 0}, {64, 32});
    const DType sum = dtype == bf16 ? f32 : i32;
    sketch.matrix(sum, 32, 32).store({0, 0}, dot(a, b, zeros({32, 32}, sum)));
    EXPECT_TRUE(sketch.matches(backend())) << to_string(dtype);
  }
}

TEST_P(Lowering, ADotWritesStraightToItsStoreUnlessThatHoldsAFactor) {
  for (const int64_t columns : {59, 64, 75}) {
    Sketch sketch;
    const Array data = sketch.matrix(f32, 4 * 64, columns);
    const Array b = sketch.matrix(f32, columns, columns);
    const Tile first = program_id(0) * 64;
    // The rows that are written are the same, overlap, lie apart, and start before the array.
    const Tile shift = where(program_id(0) == 1, 5, where(program_id(0) == 2, 30, 0));
    Array out = data.limited(0, first + shift + 27);
    const Tile product = dot(data.limited(0, first + 27).load({first, 0}, {32, 128}),
                             b.load({0, 0}, {128, 128}), zeros({32, 128}, f32));
    out.store({first + shift, where(program_id(0) == 3, -2, 0)}, product);
    EXPECT_TRUE(sketch.matches(backend(), {4})) << columns;
  }
}

TEST_P(Lowering, ADotStartsFromABlockWhereverThatLies) {
  Sketch sketch;
  const Array data = sketch.matrix(f32, 6 * 40, 75);
  const Array a = sketch.matrix(f32, 27, 100);
  const Array b = sketch.matrix(f32, 100, 75);
  const Tile turn = program_id(0);
  const Tile first = turn * 40 + 2;
  // The first sums are the stored ones, lie above them, to their left, are too few, and are none.
  const Array start = data.limited(0, where(turn == 5, 0, first + where(turn == 4, 9, 27)));
  const Tile sums =
      start.load({first - where(turn == 1, 2, 0), where(turn == 2, -1, 0)}, {32, 128}, 2);
  const Array out = data.limited(0, first + 27).limited(1, where(turn == 3, 59, 75));
  out.store({first, 0}, dot(a.load({0, 0}, {32, 128}), b.load({0, 0}, {128, 128}), sums));
  EXPECT_TRUE(sketch.matches(backend(), {6}));
}

TEST_P(Lowering, DotPacksATallFactorInStrips) {
  EXPECT_TRUE(multiplies(f32, "tn", {144, 48, 256}, {149, 41, 275}, 1));
  EXPECT_TRUE(multiplies(bf16, "nt", {144, 48, 256}, {101, 50, 275}));
}

TEST_P(Lowering, DotReadsWholeGatheredRowsInPlaceAndCopiesTheRest) {
  Sketch sketch;
  const Tile table = sketch.memory(f32, 6 * 40 + 32);
  const Array b = sketch.matrix(f32, 32, 32);
  const Tile row = (load(sketch.memory(i32, 32) + arange(32)) + 3).unsqueeze(1);
  const Tile mask = (row != 2) & (arange(32) < where(row == 4, 19, 32));
  const Tile a = load(table + row * sketch.number(40) + arange(32), mask, 5);
  // The result replaces rows that are read.
  const Array out{table, {sketch.number(8), sketch.number(32)}, b.strides};
  out.store({0, 0}, dot(a, b.load({0, 0}, {32, 32}), zeros({32, 32}, f32)));
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, ALoopMultipliesByOneTransposeAgainAndAgain) {
  Sketch sketch;
  const Array queries = sketch.matrix(f32, 150, 13);
  const Array out = sketch.matrix(f32, 150, 21);
  const Tile keys = sketch.matrix(f32, 21, 13).load({0, 0}, {32, 16});
  for (const Tile row : steps(queries.size(0), 64)) {
    out.store({row, 0},
              dot(queries.load({row, 0}, {64, 16}), keys.transposed(), zeros({64, 32}, f32)));
  }
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, DotOfGatheredRows) {
  for (const bool transposed : {false, true}) {
    Sketch sketch;
    const Tile places = sketch.memory(i32, 32);
    const Tile table = sketch.memory(f32, 7 * 40);
    const Array out = sketch.matrix(f32, 32, 32);
    const Tile row = load(places + arange(32)) + 3;
    const Tile a = load(table + row.unsqueeze(1) * sketch.number(40) + arange(16));
    const Tile b = transposed ? load(table + row * 40 + arange(16).unsqueeze(1), row != 2)
                              : load(table + row.unsqueeze(1) * 40 + arange(16)).transposed();
    out.store({0, 0}, dot(a, b, zeros({32, 32}, f32)));
    EXPECT_TRUE(sketch.matches(backend())) << transposed;
  }
}

TEST_P(Lowering, StoresMayOverlapTheirLoadsInAnyWay) {
  Sketch sketch;
  const Tile data = sketch.memory(f32, 8 * 4096) + program_id(0) * 4096 + 1024;
  // Rows of (shift, stride of the load, stride of the store).
  const int64_t cases[][3] = {{0, 70, 70},   {1, 70, 70},   {-1, 70, 70},  {0, 64, 70},
                              {900, 70, 70}, {553, 70, 70}, {0, -70, -70}, {-70, -70, -70}};
  Tiles chosen(3, zeros({}, i64));
  for (int64_t i = 0; i < std::ssize(cases); ++i) {
    for (size_t j = 0; j < 3; ++j) chosen[j] = where(program_id(0) == i, cases[i][j], chosen[j]);
  }
  const Tiles sizes{sketch.number(8), sketch.number(64)};
  const Tile one = full({}, 1, i64);
  const Tile x = Array{data, sizes, {chosen[1], one}}.load({0, 0}, {8, 64});
  Array{data + chosen[0], sizes, {chosen[2], one}}.store({0, 0}, x * 2 + 1);
  EXPECT_TRUE(sketch.matches(backend(), {std::ssize(cases)}));
}

TEST_P(Lowering, DividedIndicesRunInStretches) {
  for (const int64_t columns : {3, 37, 64}) {
    Sketch sketch;
    const Tile width = sketch.number(columns, i32);
    const Tile i = program_id(0) * 256 + arange(256);
    const Tile inside = i < 13 * width;
    const Tile at = i / width * (width + 2) + i % width;
    const Tile by_row = load(sketch.memory(f32, 13) + i / width, inside);
    const Tile by_column = load(sketch.memory(f32, columns) + i % width, inside);
    store(sketch.memory(f32, 13 * (columns + 2) - 2) + at, by_row * 8 + by_column, inside);
    EXPECT_TRUE(sketch.matches(backend(), {4})) << columns;
  }
}

TEST_P(Lowering, RowsMayRunBackwards) {
  Sketch sketch;
  const Tile in = sketch.memory(bf16, 101);
  const Tile out = sketch.memory(f32, 202);
  const Tile i = arange(128);
  const Tile inside = i < sketch.number(101, i32);
  store(out + i, load(in + (100 - i), inside), inside);
  store(out + (201 - i), load(in + i, inside), inside);
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, AtomicsOnNeighboursLoseNoUpdate) {
  for (const DType dtype : {f32, DType::Float16, i64, DType::Int8}) {
    Sketch sketch;
    const Tile in = sketch.memory(dtype, 128);
    const Tile sums = sketch.memory(dtype, 144);
    const Tile own = sketch.memory(dtype, 100 * 128) + program_id(0) * 128;
    const Tile olds = sketch.memory(dtype, 100 * 128) + program_id(0) * 128;
    const Tile i = arange(128);
    const Tile x = load(in + i);
    atomic(AtomicKind::Add, sums + program_id(0) % 2 + i, x, i < sketch.number(117, i32));
    store(olds + i, atomic(AtomicKind::Max, own + i, x, i != program_id(0)));
    EXPECT_TRUE(sketch.matches(backend(), {100})) << to_string(dtype);
  }
}

TEST_P(Lowering, GathersThatExchangeOrCopyRows) {
  Sketch sketch;
  const Array data = sketch.matrix(i32, 24, 64);
  const Tile x = data.load({0, 0}, {4, 64});
  const Tile i = arange(64);
  int64_t row = 0;
  for (const Tile& places : {i ^ 1, i ^ 37, 63 - i, i ^ 65}) {
    data.store({row += 4, 0}, gather(x, places.broadcast({4, 64}), 1));
  }
  data.store({20, 0}, gather(x, (4 - 2 * arange(4)).unsqueeze(1).broadcast({4, 64}), 0));
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, DividesVectorsOfIntegersExactly) {
  for (const DType dtype : {DType::Int8, DType::UInt16, i32, u32, i64, u64}) {
    Sketch sketch;
    const Tile i = arange(1024);
    const Tile in = sketch.any_bits(dtype, 2048);
    const Tile out = sketch.memory(dtype, 3072);
    const Tile x = load(in + i);
    const Tile y = load(in + 1024 + i);
    store(out + i, x / y);
    store(out + 1024 + i, x % y);
    store(out + 2048 + i, (x & 127) / (y & 15));
    EXPECT_TRUE(sketch.matches(backend())) << to_string(dtype);
  }
}

TEST_P(Lowering, DotOfRaggedOrPaddedBlocks) {
  EXPECT_TRUE(multiplies(f32, "nn", {23, 75, 19}, {31, 80, 20}));
  EXPECT_TRUE(multiplies(f32, "nt", {3, 7, 37}, {4, 9, 40}, 2));
  EXPECT_TRUE(multiplies(f32, "nn", {4, 32, 8}, {5, 41, 9}, 2));
  EXPECT_TRUE(multiplies(f32, "sn", {1, 16, 32}, {2, 17, 41}, 2));
  EXPECT_TRUE(multiplies(f32, "nn", {4, 1, 3}, {5, 2, 4}, 2));
}

TEST_P(Lowering, DotOfRandomTiles) {
  for (const int64_t seed : seeds(6)) {
    Random random(seed);
    const auto side = [&] { return random.pick<int64_t>({1, 2, 3, 4, 8, 16, 20, 32, 64, 96}); };
    const Sizes tile{side(), side(), side()};
    const Sizes whole{random.between(1, 2 * tile.m), random.between(1, 2 * tile.n),
                      random.between(1, 2 * tile.k)};
    const std::string layout{random.pick({'n', 't', 's'}), random.pick({'n', 't', 's'})};
    const DType dtype = random.pick({f32, f32, bf16, bf16, f64, DType::Float16, DType::Int8});
    ASSERT_TRUE(multiplies(dtype, layout, tile, whole, random.one_in(4) ? 1 : 0)) << seed;
  }
}

TEST_P(Lowering, TransposesBlocksThatHangOverEveryEdge) {
  for (const DType dtype : {i1, bf16, f32, f64}) {
    Sketch sketch({.streaming = true});
    const Array in = sketch.matrix(dtype, 41, 53, 't');
    const Array out = sketch.matrix(dtype, 50, 60);
    const Tile shift = sketch.number(-3);
    out.store({0, 0}, in.load({shift, shift}, {50, 64}, 1));
    EXPECT_TRUE(sketch.matches(backend())) << to_string(dtype);
  }
}

TEST_P(Lowering, CountsThePaddingOfWideBlocks) {
  for (const int64_t columns : {1, 16, 100, 1030}) {
    Sketch sketch({.streaming = true});
    const Array in = sketch.matrix(f32, 3, columns);
    const Array out = sketch.matrix(f32, 4, 1024);
    Var total = zeros({4, 512}, f32);
    for (const Tile column : steps(in.size(1), 512)) {
      total += floor(in.load({0, column}, {4, 512}, 7) / 2);
    }
    out.store({0, 0}, total + sum(total).unsqueeze(1));
    out.store({0, 512}, total * max(in.load({0, 0}, {4, 512}, 5)).unsqueeze(1));
    EXPECT_TRUE(sketch.matches(backend())) << columns;
  }
}

TEST_P(Lowering, ReusesTheSettledEndOfARow) {
  for (const int64_t columns : {1, 32, 511, 512}) {
    Sketch sketch({.streaming = true});
    const Array in = sketch.matrix(f32, 1, columns);
    const Array out = sketch.matrix(f32, 515, 512);
    const Tile costly = floor(in.load({0, 0}, {1, 512}, 7) / 2);
    out.store({0, 0}, (costly + sum(costly).unsqueeze(1)).broadcast({2, 512}));
    out.store({2, 0}, costly.transposed());
    EXPECT_TRUE(sketch.matches(backend())) << columns;
  }
}

TEST_P(Lowering, MasksOfPointerTilesBecomeBounds) {
  for (const bool streaming : {false, true}) {
    Sketch sketch({.streaming = streaming});
    const Tile in = sketch.memory(f32, 301);
    const Tile out = sketch.memory(f32, 301);
    const Tile sums = sketch.memory(f32, 3);
    const Tile index = program_id(0) * 256 + arange(256) - sketch.number(5, i32);
    const Tile count = sketch.number(301, i32);
    const Tile inside = (index >= 0) & (count > index);
    const Tile x = load(in + index, inside, 2);
    store(sums + program_id(0), sum(where(index.to(i64) <= count.to(i64), x, 1)));
    store(out + index, x + load(in + 300), inside);
    EXPECT_TRUE(sketch.matches(backend(), {3}));
  }
}

TEST_P(Lowering, AMaskOnIndicesThatWrapIsExact) {
  Sketch sketch;
  const Tile out = sketch.memory(i32, 256);
  const Tile index = sketch.number(INT32_MAX - 40, i32) + arange(256);
  store(out + arange(256), index, index.to(i64) < sketch.number(INT32_MAX - 20));
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, LoadsFinishBeforeAStoreThatOverlapsThem) {
  Sketch sketch;
  const Array data = sketch.matrix(f32, 1, 200);
  const Array other = sketch.matrix(f32, 1, 200);
  const Tile x = data.load({0, 0}, {1, 128});
  data.store({0, 17}, x + 1);
  barrier();
  other.store({0, 0}, x);
  other.store({0, 150}, data.load({0, 0}, {1, 32}));
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, CarriedTilesMayReadEachOther) {
  Sketch sketch;
  const Array data = sketch.matrix(i32, 64, 32);
  Var a = data.load({0, 0}, {32, 32});
  Var b = data.load({32, 0}, {32, 32});
  for (const Tile i : steps(sketch.number(3, i32))) {
    const Tile before = a;
    a = b.transposed() + a.transposed() + i;
    b = before - b;
  }
  data.store({0, 0}, a);
  data.store({32, 0}, b);
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, ABoundFromInsideABranchLimitsACarriedTile) {
  Sketch sketch;
  const Array in = sketch.matrix(i32, 8, 40);
  const Array out = sketch.matrix(i32, 9, 50);
  const Tile width = sketch.number(10);
  Var sums = in.load({0, 0}, {8, 64});
  for (const Tile i : steps(sketch.number(3, i32))) {
    when(i == 1, [&] { out.limited(1, width * 3).store({1, 0}, sums); });
    sums = sums * 3 + i;
  }
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, CutsLongChains) {
  Sketch sketch;
  const Array data = sketch.matrix(i32, 1, 20);
  Tile x = data.load({0, 0}, {1, 32});
  for (int i = 0; i < 300; ++i) x = (x ^ i) + x;
  data.store({0, 0}, x);
  EXPECT_TRUE(sketch.matches(backend()));
}

TEST_P(Lowering, ABoundThatIsWantedEarlyComputesEachScalarOnce) {
  Sketch sketch;
  const Array in = sketch.matrix(i32, 1, 64);
  const Array out = sketch.matrix(i32, 1, 64);
  const Tile x = in.load({0, 0}, {1, 64});
  in.store({0, 0}, x + 1);
  Tile hash = sketch.number(200);
  for (int i = 0; i < 60; ++i) hash = hash ^ (hash >> 3);
  out.limited(1, hash & 63).store({0, 0}, x);
  EXPECT_TRUE(sketch.matches(backend()));
}

INSTANTIATE_TEST_SUITE_P(Cpu, Lowering, AtEachLevel::levels(), AtEachLevel::name);

}  // namespace
}  // namespace rushlight::test
