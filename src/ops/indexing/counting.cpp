// Ops that turn values into counts, or counts into indices.

#include <algorithm>
#include <cmath>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/indexing/indexing.h"
#include "rushlight/ops/pointwise/pointwise.h"
#include "rushlight/ops/reduction/extreme.h"
#include "rushlight/ops/scan/cumulative.h"
#include "rushlight/ops/sort/sort.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// One more than the largest of `self`, which holds integers.
int64_t span_of(std::string_view op, const Tensor& self) {
  const int64_t largest = amax(self).item().to_int();
  if (largest == std::numeric_limits<int64_t>::max())
    fail("{}: the value {} is too large", op, largest);
  return std::max<int64_t>(largest + 1, 0);
}

Tensor count_bins(const Tensor& bins, int64_t count) {
  Tensor counts = zeros({count}, bins.options().with(DType::Int64));
  scatter_value.in_place(counts, 0, bins, 1, "add");
  return counts;
}

Tensor encode_one_hot(const Tensor& self, int64_t classes) {
  if (self.dtype() != DType::Int64)
    fail("one_hot: expected int64 classes, but got {}", self.dtype());
  if (self.numel() == 0 && classes <= 0)
    fail("one_hot: cannot infer the number of classes from an empty tensor");
  Shape sizes = self.sizes();
  sizes.push_back(classes == -1 ? span_of("one_hot", self) : classes);
  Tensor result = zeros(sizes, self.options());
  scatter_value.in_place(result, -1, unsqueeze(self, -1), 1);
  return result;
}

Tensor count_values(const Tensor& self, const Tensor& weights, int64_t minlength) {
  if (!is_integer(self.dtype()))
    fail<NotImplementedError>("bincount: expected integers, but got {}", self.dtype());
  if (self.dim() != 1 || minlength < 0) {
    fail("bincount: expected a vector and a minlength of at least 0, but got shape {} and {}",
         self.sizes(), minlength);
  }
  if (self.numel() == 0) return zeros({minlength}, self.options().with(DType::Int64));
  if (weights.defined() && weights.sizes() != self.sizes()) {
    fail("bincount: the weights {} must have the input's shape {}", weights.sizes(), self.sizes());
  }
  const Tensor bins = to_dtype(self, DType::Int64);
  const int64_t count = std::max(span_of("bincount", bins), minlength);
  if (!weights.defined()) return count_bins(bins, count);
  const DType dtype = weights.dtype() == DType::Float32 ? DType::Float32 : DType::Float64;
  Tensor totals = zeros({count}, self.options().with(dtype));
  scatter_add.in_place(totals, 0, bins, to_dtype(weights, dtype));
  return totals;
}

/// What lies outside the range goes to a bin past the last.
const Pointwise kBinOf{Unlisted{},
                       "histc(Tensor self, Scalar low, Scalar high, Scalar bins) -> Tensor",
                       {.forward = [](Tile x, Tile low, Tile high, Tile bins) {
                         const Tile bin =
                             ir::minimum(ir::floor((x - low) * bins / (high - low)), bins - 1);
                         return ir::where((x >= low) & (x <= high), bin, bins);
                       }}};

Tensor histogram(const Tensor& self, int64_t bins, Scalar min, Scalar max) {
  if (is_complex(self.dtype()))
    fail<NotImplementedError>("histc is not implemented for {}", self.dtype());
  if (bins <= 0) fail("histc: bins must be positive, but got {}", bins);
  Tensor result = empty({bins}, self.options());
  if (self.device().is_meta()) return result;
  double low = min.to_double();
  double high = max.to_double();
  if (low == high && self.numel() > 0) {
    low = amin(self).item().to_double();
    high = amax(self).item().to_double();
  }
  if (low == high) {
    // Beside a large number, 1 would be rounded away.
    const double margin = std::max(
        1.0, std::fabs(low) * (compute_type(self.dtype()) == DType::Float32 ? 0x1p-23 : 0x1p-52));
    low -= margin;
    high += margin;
  }
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail("histc: the range must be finite and rising, but is [{}, {}]", low, high);
  }
  const bool single = compute_type(self.dtype()) == DType::Float32 && bins <= 1 << 24 &&
                      (high - low) * static_cast<double>(bins) <= largest_float(DType::Float32);
  const Tensor values = to_dtype(reshape(self, {-1}), single ? DType::Float32 : DType::Float64);
  const Tensor counts =
      count_bins(to_dtype(kBinOf(values, low, high, bins), DType::Int64), bins + 1);
  copy.in_place(result, narrow(counts, 0, 0, bins));
  return result;
}

// These check on the device, so that a given `output_size` saves the wait for it.
const Pointwise kCheckedRepeats{
    Unlisted{}, "repeat_interleave(Tensor repeats) -> Tensor", {.forward = [](Tile count) {
      ir::check(count >= 0, RuntimeError,
                "repeat_interleave: repeats must not be negative, but got {}", {count});
      return count;
    }}};

/// A block is padded with ones, which pass.
const Pointwise kCheckTotal{
    Unlisted{},
    "repeat_interleave(Tensor total, Tensor size) -> Tensor",
    {.forward = [](Tile total, Tile size) {
      ir::check(total == size, RuntimeError,
                "repeat_interleave: output_size is {}, but the repeats add up to {}",
                {size, total});
      return total;
    }}};

Tensor repeated_places(const Tensor& repeats, OptionalInt output_size) {
  if (repeats.dim() != 1)
    fail("repeat_interleave: repeats must be a vector, but has shape {}", repeats.sizes());
  if (repeats.dtype() != DType::Int64 && repeats.dtype() != DType::Int32) {
    fail<NotImplementedError>("repeat_interleave: repeats must be int32 or int64, but got {}",
                              repeats.dtype());
  }
  if (repeats.numel() == 0) return empty({0}, repeats.options());
  const Tensor ends = cumsum(kCheckedRepeats(repeats), 0);
  const Tensor total = select(ends, 0, -1);
  if (output_size) kCheckTotal(total, full({}, *output_size, total.options()));
  const Tensor places = arange(output_size ? *output_size : total.item().to_int(), total.options());
  return searchsorted(ends, places, repeats.dtype() == DType::Int32, true);
}

Tensor repeat_each(const Tensor& whole, const Tensor& repeats, OptionalInt along,
                   OptionalInt output_size) {
  const Tensor self = along ? whole : reshape(whole, {-1});
  const int64_t size = self.size(along.value_or(0));
  if (repeats.dim() > 1 || (repeats.numel() != 1 && repeats.numel() != size)) {
    fail("repeat_interleave: repeats of shape {} do not fit a dimension of size {}",
         repeats.sizes(), size);
  }
  return index_select(self, along.value_or(0),
                      repeat_indices(expand(repeats, {size}), output_size));
}

}  // namespace

const Op<Tensor(const Tensor&, OptionalInt)> repeat_indices{
    "repeat_interleave.Tensor(Tensor repeats, *, int? output_size=None) -> Tensor",
    {.kernel = repeated_places, .forms = kFunction}};

const Op<Tensor(const Tensor&, const Tensor&, OptionalInt, OptionalInt)> repeat_interleave_each{
    "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, int? "
    "output_size=None) -> Tensor",
    {.composed = repeat_each}};

const Op<Tensor(const Tensor&, int64_t)> one_hot{
    "one_hot(Tensor self, int num_classes=-1) -> Tensor",
    {.kernel = encode_one_hot, .forms = kHidden}};

const Op<Tensor(const Tensor&, const Tensor&, int64_t)> bincount{
    "bincount(Tensor self, Tensor? weights=None, int minlength=0) -> Tensor",
    {.kernel = count_values}};

const Op<Tensor(const Tensor&, int64_t, Scalar, Scalar)> histc{
    "histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
    {.kernel = histogram}};

}  // namespace rushlight::ops
