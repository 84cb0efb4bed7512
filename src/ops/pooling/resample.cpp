// The filter behind `interpolate`: along one dimension, each new element is a weighted sum of a few
// old ones. Positions and weights are both [tap, new element]; a position stops at the edges.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/formulas.h"
#include "rushlight/ops/pointwise/selection.h"
#include "rushlight/ops/pooling/planes.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr int64_t kRows = 16;
constexpr int64_t kColumns = 128;

/// Along the last dimension of [plane, pixel].
void blend_pixels(const Array& input, const Array& positions, const Array& weights,
                  const Array& out) {
  const PoolBlock block(out);
  ir::Var sums = ir::zeros({kPoolPlanes, kPoolPixels}, weights.dtype());
  for (const Tile tap : ir::steps(weights.size(0))) {
    const Tile wanted = positions[tap].load({block.pixel}, {kPoolPixels});
    const Tile offsets = formulas::clamp(wanted, 0, input.size(1) - 1);
    sums += block.gather(input, offsets, block.valid, 0) *
            weights[tap].load({block.pixel}, {kPoolPixels});
  }
  out.store({block.plane, block.pixel}, sums);
}

/// Along the middle dimension of [plane, row, column], where whole rows move together.
void blend_rows(const Array& input, const Array& positions, const Array& weights,
                const Array& out) {
  const Tiles at =
      unravel(ir::program_id(0).to(ir::i64),
              {out.size(0), ir::ceil_div(out.size(1), kRows), ir::ceil_div(out.size(2), kColumns)});
  const Tile first = at[1] * kRows;
  const Tile column = at[2] * kColumns;
  for (const Tile step : ir::steps(ir::minimum(out.size(1) - first, kRows))) {
    const Tile row = first + step;
    ir::Var sums = ir::zeros({kColumns}, weights.dtype());
    for (const Tile tap : ir::steps(weights.size(0))) {
      const Tile wanted = ir::load(positions.pointers({tap, row}));
      const Array source = input[at[0]][formulas::clamp(wanted, 0, input.size(1) - 1)];
      sums += source.load({column}, {kColumns}).to(weights.dtype()) *
              ir::load(weights.pointers({tap, row}));
    }
    out[at[0]][row].store({column}, sums);
  }
}

const Kernel kBlendPixels{"blend_pixels", blend_pixels};
const Kernel kBlendRows{"blend_rows", blend_rows};

/// The result has the compute type, as the weights must.
Tensor run(const Tensor& input, int64_t dim, const Tensor& positions, const Tensor& weights) {
  const int64_t length = input.size(dim);
  dim = wrap_dim(dim, input.dim());
  if (!is_float(input.dtype()) || weights.dtype() != compute_type(input.dtype()) ||
      positions.dtype() != DType::Int64 || weights.dim() != 2 ||
      positions.sizes() != weights.sizes() || length == 0) {
    fail("interpolate: cannot filter {} {} with {} positions {} and {} weights {}", input.dtype(),
         input.sizes(), positions.dtype(), positions.sizes(), weights.dtype(), weights.sizes());
  }
  Shape sizes = input.sizes();
  const int64_t rows = sizes[dim] = weights.size(1);
  Tensor out = Tensor::empty(sizes, weights.dtype(), input.device());
  const Tensor dense = contiguous(input);
  const int64_t planes = product(input.sizes().drop_back(input.dim() - dim));
  const int64_t columns = product(input.sizes().drop_front(dim + 1));
  if (columns == 1) {
    const Strided target(out, {planes, rows}, {rows, 1});
    kBlendPixels.launch(pool_grid(target), Strided(dense, {planes, length}, {length, 1}), positions,
                        weights, target);
  } else {
    kBlendRows.launch({planes * ceil_div(rows, kRows) * ceil_div(columns, kColumns)},
                      Strided(dense, {planes, length, columns}, {length * columns, columns, 1}),
                      positions, weights,
                      Strided(out, {planes, rows, columns}, {rows * columns, columns, 1}));
  }
  return out;
}

void derive(Recorder& r, const Tensor& input, int64_t dim, const Tensor& positions,
            const Tensor& weights) {
  r.gradient(input, [dim = wrap_dim(dim, input.dim()), sizes = Shape(input.sizes()),
                     positions = r.save(positions), weights = r.save(weights)](const Tensor& grad) {
    Shape along(sizes.size(), 1);
    along[dim] = grad.size(dim);
    const Tensor places = clamp(*positions, 0, sizes[dim] - 1);
    Tensor whole = zeros(sizes, grad.options());
    for (int64_t tap = 0; tap < places.size(0); ++tap) {
      index_add.in_place(whole, dim, select(places, 0, tap),
                         grad * reshape(select(*weights, 0, tap), along));
    }
    return whole;
  });
}

const Op<decltype(run)> kResample{
    "_resample(Tensor self, int dim, Tensor positions, Tensor weights) -> Tensor",
    {.kernel = run, .derivative = derive, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::ops
