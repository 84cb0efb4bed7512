// Ops that look for each element of one tensor among those of another.

#include <bit>
#include <cmath>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/own_steps.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/sort/order.h"
#include "rushlight/ops/sort/sort.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/tensor/promotion.h"

namespace rushlight::ops {
namespace {

using ir::i64;

constexpr int64_t kBlock = 128;
constexpr int64_t kBlocksPerCpuProgram = 32;
/// `isin` compares with every candidate up to this many, or up to this many pairs.
constexpr int64_t kFewCandidates = 64;
constexpr int64_t kFewPairs = 1 << 16;

/// Each `per_row` values in turn are sought in one row of `sequences`.
void search_rows(Array out, Array values, Array sequences, Tile per_row, Tile rounds, Tile share,
                 bool right) {
  for (const Tile first : own_steps(share, out.size(0), kBlock)) {
    const Tile place = first + ir::arange(kBlock);
    const Tile value = values.load({first}, {kBlock});
    const Tile row = sequences.rank() == 1 ? sequences.base : sequences[place / per_row].base;
    const Tile count = ir::where(place < out.size(0), sequences.size(-1), 0);
    out.store({first}, count_preceding(count, rounds, [&](const Tile& item, const Tile& mask) {
                const Tile bound = ir::load(row + item, mask);
                return ~(right ? bound > value : bound >= value);
              }));
  }
}

void compare_with_all(Array out, Array values, Array candidates, Tile share, bool invert) {
  values.sizes = out.sizes;
  for (const Tile first : own_steps(share, out.size(0), kBlock)) {
    const Tile value = values.load({first}, {kBlock});
    ir::Var found = ir::zeros({kBlock}, ir::i1);
    for (const Tile i : ir::steps(candidates.size(0)))
      found = found | (value == ir::load(candidates[i].base));
    out.store({first}, found != invert);
  }
}

const Kernel kSearchRows{"searchsorted", search_rows};
const Kernel kCompareWithAll{"isin", compare_with_all};

int64_t share_on(Device device) {
  return chip(device).simt ? kBlock : kBlock * kBlocksPerCpuProgram;
}

/// Of a contiguous tensor. A GPU kernel is not specialised on its alignment.
Strided flat(const Tensor& tensor) {
  Strided array(tensor, {tensor.numel()}, {1});
  array.specialised = tensor.device().is_cpu();
  return array;
}

/// The operands' common dtype, or a wider one if a number would wrap around or overflow in that.
DType comparison_type(const Box& a, const Box& b) {
  const DType dtype = result_type({a, b});
  if (a.is_tensor() && b.is_tensor()) return dtype;
  const Scalar number = (a.is_tensor() ? b : a).scalar();
  if (is_integer(dtype)) {
    const uint64_t bits = number.bits(dtype);
    return Scalar::read(&bits, dtype).to_int() == number.to_int() ? dtype : DType::Int64;
  }
  const double size = std::fabs(number.real());
  const bool overflows = is_float(dtype) && std::isfinite(size) && size > largest_float(dtype);
  return overflows ? DType::Float64 : dtype;
}

Tensor contiguous_as(const Box& operand, DType dtype, Device device) {
  if (operand.is_tensor()) return contiguous(to_dtype(operand.tensor(), dtype));
  return full({}, operand.scalar(), {dtype, device});
}

Tensor search(const Tensor& sequence, const Box& sought, bool out_int32, bool right) {
  const bool fits =
      sequence.dim() == 1 ||
      (sequence.dim() > 1 && sought.is_tensor() && sought.tensor().dim() == sequence.dim() &&
       sought.tensor().sizes().drop_back() == sequence.sizes().drop_back());
  if (!fits) {
    fail(
        "searchsorted: the sequence {} must be a vector, or match the values {} but for the last "
        "dimension",
        sequence.sizes(), sought.is_tensor() ? sought.tensor().sizes() : IntList());
  }
  const Device device = sought.is_tensor()
                            ? common_device("searchsorted", {sequence, sought.tensor()})
                            : sequence.device();
  const int64_t length = sequence.size(-1);
  if (out_int32 && length > std::numeric_limits<int32_t>::max())
    fail("searchsorted: int32 cannot index a sequence of {}", length);
  const DType dtype = comparison_type(sequence, sought);
  const Tensor values = contiguous_as(sought, dtype, device);
  const Tensor bounds = contiguous_as(sequence, dtype, device);
  Tensor result = Tensor::empty(values.sizes(), out_int32 ? ir::i32 : i64, device);
  if (result.numel() == 0) return result;
  const int64_t per_row = sequence.dim() == 1 ? 1 : values.size(-1);
  const Strided rows =
      sequence.dim() == 1
          ? flat(bounds)
          : Strided(bounds, {values.numel() / per_row, length}, {length, 1}).unspecialised();
  const int64_t share = share_on(device);
  kSearchRows.launch({ceil_div(result.numel(), share)}, flat(result), flat(values), rows, per_row,
                     Argument(std::bit_width<uint64_t>(length), ir::i32), share, right);
  return result;
}

Tensor search_sorted(const Tensor& sequence, const Box& sought, bool out_int32, bool right,
                     OptionalText side, const Tensor& sorter) {
  if (side && side != "right" && (side != "left" || right)) {
    fail("searchsorted: side must be 'left' or 'right' and agree with right={}, but got '{}'",
         right, *side);
  }
  if (sorter.defined() && (sorter.sizes() != sequence.sizes() || sorter.dtype() != i64)) {
    fail("searchsorted: the sorter must be int64 of shape {}, but is {} of shape {}",
         sequence.sizes(), sorter.dtype(), sorter.sizes());
  }
  return search(sorter.defined() ? gather(sequence, -1, sorter) : sequence, sought, out_int32,
                right || side == "right");
}

Tensor is_in(const Box& elements, const Box& test_elements, bool, bool invert) {
  if (!elements.is_tensor() && !test_elements.is_tensor())
    fail<TypeError>("isin: one of the operands must be a tensor");
  const Device device = (elements.is_tensor() ? elements : test_elements).tensor().device();
  const DType dtype = comparison_type(elements, test_elements);
  const Tensor values = contiguous_as(elements, dtype, device);
  const Tensor candidates = contiguous_as(test_elements, dtype, device);
  common_device("isin", {values, candidates});
  if (candidates.numel() > kFewCandidates && values.numel() > kFewPairs / candidates.numel()) {
    const Tensor sorted = sort(view(candidates, {-1}))[0];
    // Leaving out the last candidate keeps every place in range.
    Tensor bounds = slice(sorted, 0, 0, -1);
    // NaN is sorted last, but a search would go past it.
    if (is_float(dtype)) bounds = where(isnan(bounds), ir::kInfinity, bounds);
    const Tensor nearest = index_get(sorted, {search(bounds, values, false, false)});
    return invert ? ne(nearest, values) : eq(nearest, values);
  }
  Tensor result = Tensor::empty(values.sizes(), DType::Bool, device);
  const int64_t share = share_on(device);
  kCompareWithAll.launch({ceil_div(result.numel(), share)}, flat(result), flat(values),
                         flat(candidates), share, invert);
  return result;
}

}  // namespace

const Op<Tensor(const Tensor&, const Box&, bool, bool, OptionalText, const Tensor&)> searchsorted{
    "searchsorted(Tensor sorted_sequence, Operand self, *, bool out_int32=False, bool right=False, "
    "str? side=None, Tensor? sorter=None) -> Tensor",
    {.kernel = search_sorted, .forms = kFunction}};

const Op<Tensor(const Box&, const Tensor&, bool, bool)> bucketize{
    "bucketize(Operand self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> "
    "Tensor",
    {.kernel =
         [](const Box& self, const Tensor& boundaries, bool out_int32, bool right) {
           if (boundaries.dim() != 1)
             fail("bucketize: the boundaries must be a vector, but have shape {}",
                  boundaries.sizes());
           return search(boundaries, self, out_int32, right);
         },
     .forms = kFunction}};

const Op<Tensor(const Box&, const Box&, bool, bool)> isin{
    "isin(Operand elements, Operand test_elements, *, bool assume_unique=False, bool invert=False) "
    "-> Tensor",
    {.kernel = is_in, .forms = kFunction}};

}  // namespace rushlight::ops
