// The scores from which `estimate_blocks` chooses: a deep matrix product, pooled along its rows.

#include <bit>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/normalization/softmax_shift.h"
#include "rushlight/serving/query_block.h"

namespace rushlight::serving {
namespace {

struct Tiling {
  int16_t side;
  int16_t depth;
  int8_t pooled;
  bool causal;
};

void pool_scores(const Array& queries, const Array& keys, const Array& out, const Tile& scale,
                 Tiling tiling) {
  kernel_options().warps = tiling.side > 64 ? 8 : 4;
  kernel_options().stages = tiling.side > 64 ? 3 : 1;
  const Tile columns = ir::ceil_div(keys.size(2), tiling.side);
  const Tile row = ir::program_id(0) / columns * tiling.side;
  const Tile column = ir::program_id(0) % columns * tiling.side;
  const Tile head = ir::program_id(1);
  const Tile sequence = ir::program_id(2);
  const Tile ahead = tiling.causal ? keys.size(2) - queries.size(2) : keys.size(2);
  ir::when(column < row + tiling.side + ahead, [&] {
    const Array left = queries[sequence][head];
    const Array right = keys[sequence][head / (queries.size(1) / keys.size(1))];
    const Shape block{tiling.side, tiling.depth};
    Var sums = ir::zeros({tiling.side, tiling.side}, scale.dtype());
    for (const Tile k : ir::steps(left.size(1), tiling.depth)) {
      sums = ir::dot(left.load({row, k}, block), right.load({column, k}, block).transposed(), sums);
    }
    const Tile place = ir::arange(tiling.side);
    const Tile seen = (place < (keys.size(2) - column).to(i32)) &
                      (place <= place.unsqueeze(1) + (row + ahead - column).to(i32));
    const Tile scores = ir::where(seen, sums * scale, -ir::kInfinity)
                            .reshape({tiling.side, tiling.side / tiling.pooled, tiling.pooled});
    const Tile peak = ops::softmax_shift(ir::reduce(scores, 2, ir::Opcode::MaxNum));
    out[sequence][head].store({row, column / tiling.pooled},
                              peak + ir::log(ir::sum(ir::exp(scores - peak.unsqueeze(2)), 2)));
  });
}

const Kernel kPoolScores{"pool_scores", pool_scores};

Tensor run(const Tensor& query, const Tensor& key, int64_t size, double scale, bool causal) {
  constexpr int64_t kMostPooled = 64;
  const Checks checks("pooled_scores", {query, key});
  checks.floats("query", query, {kAnySize, kAnySize, kAnySize, kAnySize});
  checks.shape("key", key, {query.size(0), kAnySize, kAnySize, query.size(3)});
  checks.dtype("key", key, query.dtype());
  checks.require(key.size(1) > 0 && query.size(1) % key.size(1) == 0,
                 "{} heads cannot share {} key heads", query.size(1), key.size(1));
  checks.require(size > 0 && size <= kMostPooled && std::has_single_bit<uint64_t>(size),
                 "the size must be a power of 2 up to {}, but is {}", kMostPooled, size);
  const DType real = compute_type(query.dtype());
  const bool tensor_cores = checks.simt() && size_of(query.dtype()) == 2;
  const Tiling tiling{static_cast<int16_t>(tensor_cores ? 128 : 64),
                      static_cast<int16_t>(tensor_cores || !checks.simt() ? 64 : 16),
                      static_cast<int8_t>(size), causal};
  Tensor out =
      Tensor::empty({query.size(0), query.size(1), query.size(2), ceil_div(key.size(2), size)},
                    real, query.device());
  if (causal) ops::fill.in_place(out, -ir::kInfinity);
  const int64_t tiles = ceil_div(query.size(2), tiling.side) * ceil_div(key.size(2), tiling.side);
  kPoolScores.launch({tiles, query.size(1), query.size(0)}, query, key, out, Argument(scale, real),
                     tiling);
  return out;
}

const Op<decltype(run)> kPooledScores{
    "serving_pooled_scores(Tensor query, Tensor key, int size, *, float scale=1, bool causal=True) "
    "-> Tensor",
    {.kernel = run, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
