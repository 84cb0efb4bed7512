// Ops that keep, or build, a part of a matrix that a diagonal bounds.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/kernel.h"
#include "rushlight/ops/own_steps.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr int64_t kBlockRows = 8;
constexpr int64_t kBlockColumns = 128;
/// How many elements make it worth waking another CPU thread.
constexpr int64_t kGrain = 32768;

/// Keeps the elements whose column less their row lies in [lowest, highest].
void keep_band(Array out, Array in, Tile lowest, Tile highest, Tile share) {
  in.sizes = out.sizes;
  const Tile across = ir::ceil_div(out.size(2), kBlockColumns);
  const Tile down = ir::ceil_div(out.size(1), kBlockRows);
  for (const Tile block : own_steps(share, out.size(0) * down * across)) {
    const Tile matrix = block / across / down;
    const Tile row = block / across % down * kBlockRows;
    const Tile column = block % across * kBlockColumns;
    const Tile diagonal = ir::arange(kBlockColumns) - ir::arange(kBlockRows).unsqueeze(1);
    const auto local = [&](const Tile& bound) {
      return ir::minimum(ir::maximum(bound + row - column, -kBlockRows), kBlockColumns).to(ir::i32);
    };
    const Tile kept = (diagonal >= local(lowest)) & (diagonal <= local(highest));
    const Tile x = in[matrix].load({row, column}, {kBlockRows, kBlockColumns});
    out[matrix].store({row, column}, ir::where(kept, x, ir::zeros({}, x.dtype())));
  }
}

const Kernel kKeepBand{"triangle", keep_band};

template <bool kUpper>
Tensor triangle(const Tensor& self, int64_t diagonal) {
  if (self.dim() < 2) {
    fail("{}: expected at least 2 dimensions, but got shape {}", kUpper ? "triu" : "tril",
         self.sizes());
  }
  Tensor result = Tensor::empty(self.sizes(), self.dtype(), self.device());
  if (self.numel() == 0) return result;
  const int64_t rows = self.size(-2);
  const int64_t columns = self.size(-1);
  const Shape sizes{self.numel() / (rows * columns), rows, columns};
  const Tensor source = contiguous(self);
  Strided out(result, sizes, contiguous_strides(sizes));
  Strided in(source, sizes, out.strides);
  out.specialised = in.specialised = self.device().is_cpu();
  diagonal = std::clamp(diagonal, -rows, columns);
  const int64_t blocks = sizes[0] * ceil_div(rows, kBlockRows) * ceil_div(columns, kBlockColumns);
  const int64_t share =
      chip(self.device()).simt ? 1 : ceil_div(blocks, ceil_div(self.numel(), kGrain));
  kKeepBand.launch({ceil_div(blocks, share)}, out, in, kUpper ? diagonal : -rows,
                   kUpper ? columns : diagonal, share);
  return result;
}

template <bool kUpper>
Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset, TensorOptions options) {
  if (rows < 0 || columns < 0) fail("a matrix cannot have {} rows and {} columns", rows, columns);
  // Only the box around the triangle is searched, of which that fills half or more.
  offset = std::clamp(offset, -rows, columns);
  const int64_t top = kUpper ? 0 : std::max<int64_t>(-offset, 0);
  const int64_t left = kUpper ? std::max<int64_t>(offset, 0) : 0;
  const int64_t height = kUpper ? std::min(rows, columns - offset) : rows - top;
  const int64_t width = kUpper ? columns - left : std::min(columns, rows + offset);
  const Tensor inside = triangle<kUpper>(ones({height, width}, {DType::Bool, device_of(options)}),
                                         offset + top - left);
  const Tensor places = contiguous(t(nonzero(inside)));
  add.in_place(select(places, 0, kUpper ? 1 : 0), top + left);
  return to_dtype(places, options.dtype.value_or(DType::Int64));
}

Tensor embedded(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t length = self.size(-1);
  dim1 = wrap_dim(dim1, self.dim() + 1);
  dim2 = wrap_dim(dim2, self.dim() + 1);
  if (dim1 == dim2) fail("diag_embed: the dimensions cannot be identical, but both are {}", dim1);
  int64_t side = 0;
  if (offset < 0 ? __builtin_sub_overflow(length, offset, &side)
                 : __builtin_add_overflow(length, offset, &side)) {
    fail("diag_embed: the offset {} is too large", offset);
  }
  Shape sizes = self.sizes().drop_back();
  sizes.insert_at(std::min(dim1, dim2), side);
  sizes.insert_at(std::max(dim1, dim2), side);
  Tensor result = zeros(sizes, self.options());
  copy.in_place(diagonal(result, offset, dim1, dim2), self);
  return result;
}

/// The parts of `whole` that matrices of these shapes cover, corner to corner. `sizes` has the rows
/// and the columns of each in turn.
Tensors diagonal_blocks(const Tensor& whole, IntList sizes) {
  Tensors blocks;
  int64_t row = 0;
  int64_t column = 0;
  for (size_t i = 0; i < sizes.size(); i += 2) {
    blocks.push_back(narrow(narrow(whole, 0, row, sizes[i]), 1, column, sizes[i + 1]));
    row += sizes[i];
    column += sizes[i + 1];
  }
  return blocks;
}

/// A vector counts as one row.
Shape block_sizes(TensorList tensors) {
  Shape sizes;
  for (const Tensor& tensor : tensors) {
    if (tensor.dim() > 2) fail("block_diag: expected matrices, but got shape {}", tensor.sizes());
    sizes.append(tensor.dim() == 2 ? tensor.sizes() : IntList{1, tensor.numel()});
  }
  return sizes;
}

Tensor block_diagonal(TensorList tensors) {
  if (tensors.empty()) return empty({1, 0}, {});
  const Shape sizes = block_sizes(tensors);
  DType dtype = tensors[0].dtype();
  for (const Tensor& tensor : tensors) dtype = promote_types(dtype, tensor.dtype());
  Shape total(2);
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (__builtin_add_overflow(total[i % 2], sizes[i], &total[i % 2])) {
      fail("block_diag: the size of the result overflows");
    }
  }
  Tensor result = zeros(total, {dtype, common_device("block_diag", tensors)});
  const Tensors blocks = diagonal_blocks(result, sizes);
  for (size_t i = 0; i < blocks.size(); ++i) copy.in_place(blocks[i], tensors[i]);
  return result;
}

}  // namespace

// The public function takes its tensors one by one, and is written in Python.
const Op<Tensor(TensorList)> block_diag{
    "block_diag(Tensor[] tensors) -> Tensor",
    {.kernel = block_diagonal,
     .derivative =
         [](Recorder& r, TensorList tensors) {
           r.gradients(tensors, [sizes = block_sizes(tensors)](const Gradients& grads) {
             return diagonal_blocks(grads[0], sizes);
           });
         },
     .forms = kHidden}};

const Op<Tensor(const Tensor&, int64_t)> tril{
    "tril(Tensor self, int diagonal=0) -> Tensor",
    {.kernel = triangle<false>,
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t diagonal) {
           r.gradient(self, [=](const Tensor& grad) { return tril(grad, diagonal); });
         },
     .forms = kAllForms}};

const Op<Tensor(const Tensor&, int64_t)> triu{
    "triu(Tensor self, int diagonal=0) -> Tensor",
    {.kernel = triangle<true>,
     .derivative =
         [](Recorder& r, const Tensor& self, int64_t diagonal) {
           r.gradient(self, [=](const Tensor& grad) { return triu(grad, diagonal); });
         },
     .forms = kAllForms}};

const Op<Tensor(int64_t, int64_t, int64_t, TensorOptions)> tril_indices{
    "tril_indices(int row, int col, int offset=0, *, TensorOptions options) -> Tensor",
    {.kernel = triangle_indices<false>}};

const Op<Tensor(int64_t, int64_t, int64_t, TensorOptions)> triu_indices{
    "triu_indices(int row, int col, int offset=0, *, TensorOptions options) -> Tensor",
    {.kernel = triangle_indices<true>}};

const Op<Tensor(const Tensor&)> trace{
    "trace(Tensor self) -> Tensor", {.composed = [](const Tensor& self) {
      if (self.dim() != 2) fail("trace: expected a matrix, but got shape {}", self.sizes());
      return sum(diagonal(self));
    }}};

const Op<Tensor(const Tensor&, int64_t, int64_t, int64_t)> diag_embed{
    "diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
    {.kernel = embedded,
     .derivative = [](Recorder& r, const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
       r.gradient(self, [=](const Tensor& grad) { return diagonal(grad, offset, dim1, dim2); });
     }}};

const Op<Tensor(const Tensor&, int64_t)> diag{
    "diag(Tensor self, int diagonal=0) -> Tensor",
    {.composed = [](const Tensor& self, int64_t offset) {
      if (self.dim() == 1) return diag_embed(self, offset);
      if (self.dim() != 2)
        fail("diag: expected a vector or a matrix, but got shape {}", self.sizes());
      return clone(diagonal(self, offset));
    }}};

const Op<Tensor(const Tensor&, int64_t)> diagflat{
    "diagflat(Tensor self, int offset=0) -> Tensor",
    {.composed = [](const Tensor& self, int64_t offset) {
      return diag_embed(reshape(self, {-1}), offset);
    }}};

}  // namespace rushlight::ops
