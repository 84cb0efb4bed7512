// Ops that number the true elements of a mask.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/kernel.h"
#include "rushlight/ops/own_steps.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/scan/cumulative.h"
#include "rushlight/ops/sort/sort.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

constexpr int64_t kChunk = 1024;
constexpr int64_t kChunksPerCpuProgram = 32;

Tile flags_of(const Array& input, const Tile& chunk) {
  return input.load({chunk * kChunk}, {kChunk}).to(ir::i1).to(ir::i32);
}

void count_nonzero(Array counts, Array input, Tile share) {
  for (const Tile chunk : own_steps(share, counts.size(0))) {
    ir::store(counts[chunk].base, ir::sum(flags_of(input, chunk)));
  }
}

/// `ends` counts the nonzero elements up to the end of each chunk, and `sizes` is the input's
/// shape.
void list_nonzero(Array out, Array input, Array ends, List<Tile> sizes, Tile share, bool simt) {
  const auto write = [&](const Tile& row, Tile place, const Tile& wanted) {
    const Tile mask = wanted & (row < out.size(0));  // Another thread may have changed the input.
    for (size_t dim = sizes.size(); dim-- > 0;) {
      ir::store(out.pointers({row, dim}), dim > 0 ? place % sizes[dim] : place, mask);
      place = place / sizes[dim];
    }
  };
  for (const Tile chunk : own_steps(share, ends.size(0))) {
    const Tile before = ir::load(ends[chunk - 1].base, chunk > 0);
    if (simt) {
      const Tile flags = flags_of(input, chunk);
      const Tile counted = ir::cumsum(flags);
      write(before + counted - 1, chunk * kChunk + ir::arange(kChunk), flags != 0);
      continue;
    }
    // Each place is written to the next free row, and kept if it is nonzero: no branch to
    // mispredict.
    const Tile end = ir::load(ends[chunk].base);
    ir::Var row = before;
    ir::Var place = chunk * kChunk;
    ir::repeat_while([&] { return (row < end) & (place < input.size(0)); },
                     [&] {
                       ir::store(out.pointers({row, 0}), place);
                       row += ir::load(input[place].base).to(ir::i1).to(ir::i64);
                       place += 1;
                     });
    if (sizes.size() == 1) continue;
    for (const Tile at : ir::steps(before, end, 1)) {
      write(at, ir::load(out.pointers({at, 0})), ir::full({}, true, ir::i1));
    }
  }
}

const Kernel kCountNonzero{"count_nonzero", count_nonzero};
const Kernel kListNonzero{"nonzero", list_nonzero};

Tensor find_nonzero(const Tensor& self) {
  const Device device = self.device();
  if (device.is_meta())
    fail<NotImplementedError>(
        "nonzero: the shape of the result depends on data, which a meta tensor lacks");
  if (self.numel() == 0) return Tensor::empty({0, self.dim()}, DType::Int64, device);
  const bool simt = chip(device).simt;
  const Tensor source = contiguous(self);
  const Strided flat(source, {self.numel()}, {1});
  const Tensor counts = Tensor::empty({ceil_div(self.numel(), kChunk)}, DType::Int64, device);
  const int64_t share = simt ? 1 : kChunksPerCpuProgram;
  const Grid grid{ceil_div(counts.numel(), share)};
  kCountNonzero.launch(grid, Strided(counts).unspecialised(), flat, share);
  const Tensor ends = cumsum(counts, 0);
  Tensor result =
      Tensor::empty({select(ends, 0, -1).item().to_int(), self.dim()}, DType::Int64, device);
  if (result.numel() == 0) return result;
  SmallVector<Argument, 4> sizes;
  for (const int64_t size : self.sizes()) sizes.push_back(size);
  kListNonzero.launch(grid, Strided(result).unspecialised(), flat, Strided(ends).unspecialised(),
                      sizes, share, simt);
  return result;
}

const Pointwise kCoordinate{
    Unlisted{},
    "nonzero_static(Tensor place, int stride, int size, int count, int fill_value) -> Tensor",
    {.forward = [](Tile place, Tile stride, Tile size, Tile count, Tile absent) {
      return ir::where(place < count, place / stride % size, absent);
    }}};

/// The first `size` rows of `nonzero`, padded. It does not wait for the device.
Tensor find_first_nonzero(const Tensor& self, int64_t size, int64_t fill_value) {
  Tensor result = full({size, self.dim()}, fill_value, self.options().with(DType::Int64));
  if (self.numel() == 0 || result.numel() == 0) return result;
  const Tensor found = cumsum(to_dtype(reshape(self, {-1}), DType::Bool), 0);
  const Tensor places = searchsorted(found, arange(size, result.options()), false, true);
  const Shape strides = contiguous_strides(self.sizes());
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    copy.in_place(select(result, 1, dim),
                  kCoordinate(places, strides[dim], self.size(dim), self.numel(), fill_value));
  }
  return result;
}

Shape shape_with_mask(std::string_view op, const Tensor& self, const Tensor& mask) {
  if (mask.dtype() != DType::Bool) fail("{}: the mask must be bool, but got {}", op, mask.dtype());
  common_device(op, {self, mask});
  return broadcast_shapes(self.sizes(), mask.sizes());
}

Tensor spread_flat(const Tensor& tensor, IntList sizes) {
  return reshape(expand(tensor, sizes), {-1});
}

const Pointwise kSourcePlace{
    Unlisted{},
    "masked_scatter(Tensor count, Operand available) -> Tensor",
    {.forward = [](Tile count, Tile available) {
      // Outside the tensor a count is 1.
      ir::check(count <= ir::maximum(available, 1), RuntimeError,
                "masked_scatter: the mask has {} or more true elements, but the source has only {}",
                {count, available});
      return ir::maximum(ir::minimum(count, available) - 1, 0);
    }}};

Tensor scatter_through_mask(const Tensor& self, const Tensor& mask, const Tensor& source) {
  const Shape sizes = shape_with_mask("masked_scatter", self, mask);
  check_same_dtype("masked_scatter", self, source);
  const Tensor flat = spread_flat(mask, sizes);
  if (source.numel() == 0) {  // There is no element to read where the mask is false.
    const Tensor places = view(nonzero(flat), {-1});
    return view(index_put(spread_flat(self, sizes), {places}, reshape(source, {0})), sizes);
  }
  const Tensor places = kSourcePlace(cumsum(flat, 0), source.numel());
  return contiguous(where(mask, view(gather(reshape(source, {-1}), 0, places), sizes), self));
}

}  // namespace

// The public function also takes `as_tuple`, and is written in Python.
const Op<Tensor(const Tensor&)> nonzero{"nonzero(Tensor self) -> Tensor",
                                        {.kernel = find_nonzero, .forms = kHidden}};

const Op<decltype(find_first_nonzero)> nonzero_static{
    "nonzero_static(Tensor self, *, int size, int fill_value=-1) -> Tensor",
    {.kernel = find_first_nonzero}};

const Op<Tensor(const Tensor&)> argwhere{
    "argwhere(Tensor self) -> Tensor",
    {.composed = [](const Tensor& self) { return nonzero(self); }}};

const Op<Tensors(const Tensor&)> where_true{
    "where.condition(Tensor condition) -> Tensor[]",
    {.composed =
         [](const Tensor& condition) {
           const Tensor places = nonzero(condition.dim() > 0 ? condition : unsqueeze(condition, 0));
           // Each is contiguous, as in PyTorch: programs hand them to kernels without a stride.
           return unbind(contiguous(transpose(places, 0, 1)), 0);
         },
     .forms = kFunction}};

const Op<Tensor(const Tensor&, const Tensor&)> masked_select{
    "masked_select(Tensor self, Tensor mask) -> Tensor",
    {.composed = [](const Tensor& self, const Tensor& mask) {
      const Shape sizes = shape_with_mask("masked_select", self, mask);
      return index_get(spread_flat(self, sizes), {spread_flat(mask, sizes)});
    }}};

const Op<Tensor(const Tensor&, const Tensor&, const Tensor&)> masked_scatter{
    "masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor",
    {.composed = scatter_through_mask, .forms = kAllForms}};

}  // namespace rushlight::ops
