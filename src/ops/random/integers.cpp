// Uniform whole numbers, and permutations.

#include <bit>
#include <cmath>
#include <limits>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/creation/ranges.h"
#include "rushlight/ops/op.h"
#include "rushlight/ops/random/sample.h"
#include "rushlight/ops/sort/sort.h"
#include "rushlight/tensor/promotion.h"

namespace rushlight::ops {
namespace {

using ir::i64;

/// From this many values on, 32 bits modulo their number would be visibly uneven.
constexpr uint64_t kWideRange = uint64_t{1} << 28;

/// `numbers` are the first value and the number of values, where 0 stands for every draw.
constexpr Distribution kWhole{"randint", [](List<Tile> draws, List<Tile> numbers, DType) {
                                const Tile range = numbers[1].to(draws[0].dtype());
                                const Tile step = ir::where(range == 0, draws[0], draws[0] % range);
                                return Tiles{numbers[0] + step.to(i64)};
                              }};

void fill_whole(const Tensor& self, int64_t first, uint64_t range, bool wide,
                Generator* generator) {
  sample_into(self, {kWhole, wide, {first, {range, ir::u64}}}, generator);
}

/// Up to here `dtype` holds every whole number.
int64_t largest_whole(DType dtype) {
  if (is_float(dtype)) return int64_t{2} << info(dtype).mantissa_bits;
  if (dtype == DType::Bool) return 1;
  const int64_t bits = 8 * size_of(dtype) - static_cast<int>(is_signed(dtype));
  return std::numeric_limits<int64_t>::max() >> std::max<int64_t>(63 - bits, 0);
}

void check_bound(int64_t bound, DType dtype) {
  const double highest =
      is_float(dtype) ? largest_float(dtype) : static_cast<double>(largest_whole(dtype));
  const double lowest = is_signed(dtype) ? -highest - 1 : 0;
  if (static_cast<double>(bound) < lowest || static_cast<double>(bound) > highest) {
    fail("random_: {} is out of bounds for {}", bound, dtype);
  }
}

/// Moves a bound in `direction` if its neighbour there would round past it in a float `dtype`.
int64_t pulled_in(int64_t bound, int direction, DType dtype) {
  if (!is_float(dtype)) return bound;
  const double neighbour = rounded_to(bound + direction, dtype).to_double();
  if (!(std::fabs(neighbour) < 0x1p63)) return bound;
  const auto landed = static_cast<int64_t>(neighbour);
  if (direction > 0 ? landed >= bound : landed < bound) return bound;
  const int gap = std::ilogb(static_cast<double>(bound + direction)) - info(dtype).mantissa_bits;
  return landed + direction * (int64_t{1} << std::max(gap, 0));
}

void fill_between(const Tensor& self, int64_t from, OptionalInt to, Generator* generator) {
  const DType dtype = self.dtype();
  if (!to && from == std::numeric_limits<int64_t>::min()) {
    check_bound(from, dtype);
    fill_whole(self, 0, 0, true, generator);
    return;
  }
  if (to ? from >= *to : from > largest_whole(dtype)) {
    fail("random_: 'from' must be less than 'to', but got {} and {}", from,
         to.value_or(largest_whole(dtype)));
  }
  const int64_t first = pulled_in(from, 1, dtype);
  const int64_t last = to ? pulled_in(*to, -1, dtype) - 1 : largest_whole(dtype);
  if (first > last) fail("random_: {} holds no number in the range from {}", dtype, from);
  check_bound(first, dtype);
  check_bound(last, dtype);
  const uint64_t range = static_cast<uint64_t>(last) - static_cast<uint64_t>(first) + 1;
  fill_whole(self, first, range, range >= kWideRange, generator);
}

void fill_any(const Tensor& self, Generator* generator) {
  const auto range = static_cast<uint64_t>(largest_whole(self.dtype())) + 1;
  fill_whole(self, 0, range, size_of(self.dtype()) == 8, generator);
}

Tensor with_whole(Tensor tensor, int64_t low, int64_t high, Generator* generator) {
  fill_between(tensor, low, high, generator);
  return tensor;
}

Tensor of_size(int64_t low, int64_t high, IntList size, Generator* generator,
               TensorOptions options) {
  return with_whole(empty(size, options.with(options.dtype.value_or(i64))), low, high, generator);
}

Tensor like(const Tensor& self, int64_t low, int64_t high, Generator* generator,
            TensorOptions options) {
  return with_whole(empty_like(self, options), low, high, generator);
}

/// Fisher and Yates's shuffle, which is serial.
void shuffle(Array items, Array draws) {
  for (const Tile i : ir::steps(draws.size(0))) {
    const Tile draw = ir::load(draws.pointers({i})).bitcast(ir::u64);
    const Tile here = items.pointers({i});
    const Tile there = items.pointers({i + (draw % (items.size(0) - i)).to(i64)});
    const Tile displaced = ir::load(here);
    ir::store(here, ir::load(there));
    ir::store(there, displaced);
  }
}

const Kernel kShuffle{"randperm", shuffle};

Tensor permutation(int64_t count, Generator* generator, TensorOptions options) {
  const DType dtype = options.dtype.value_or(i64);
  if (count < 0) fail("randperm: n must not be negative, but got {}", count);
  if (count - 1 > largest_whole(dtype)) fail("randperm: n={} is too large for {}", count, dtype);
  const Device device = device_of(options);
  if (!device.is_cpu()) {
    const Tensor keys = Tensor::empty({count}, i64, device);
    fill_whole(keys, 0, 0, true, generator);
    return to_dtype(argsort(keys), dtype);
  }
  const Tensor items = arange(count, {i64, device});
  const Tensor draws = Tensor::empty({std::max<int64_t>(count - 1, 0)}, i64, device);
  fill_whole(draws, 0, 0, static_cast<uint64_t>(count) >= kWideRange, generator);
  kShuffle.launch({1}, items, draws);
  return to_dtype(items, dtype);
}

const Op<Tensor(const Tensor&, int64_t, OptionalInt, Generator*)> kFillBetween{
    "random.from(Tensor self, int from, int? to, *, Generator? generator=None) -> Tensor",
    {.in_place = fill_between, .constant = true, .forms = kInPlace}};

const Op<Tensor(const Tensor&, int64_t, Generator*)> kFillBelow{
    "random.to(Tensor self, int to, *, Generator? generator=None) -> Tensor",
    {.in_place = [](const Tensor& self, int64_t to,
                    Generator* generator) { fill_between(self, 0, to, generator); },
     .constant = true,
     .forms = kInPlace}};

const Op<Tensor(const Tensor&, Generator*)> kFillAny{
    "random(Tensor self, *, Generator? generator=None) -> Tensor",
    {.in_place = fill_any, .constant = true, .forms = kInPlace}};

const Op<Tensor(int64_t, IntList, Generator*, TensorOptions)> kRandintBelow{
    "randint(int high, int[] size, *, Generator? generator=None, TensorOptions options) -> Tensor",
    {.kernel = [](int64_t high, IntList size, Generator* generator, TensorOptions options) {
      return of_size(0, high, size, generator, options);
    }}};

const Op<Tensor(int64_t, int64_t, IntList, Generator*, TensorOptions)> kRandint{
    "randint.low(int low, int high, int[] size, *, Generator? generator=None, "
    "TensorOptions options) -> Tensor",
    {.kernel = of_size}};

const Op<Tensor(const Tensor&, int64_t, Generator*, TensorOptions)> kRandintLikeBelow{
    "randint_like(Tensor self, int high, *, Generator? generator=None, TensorOptions options) "
    "-> Tensor",
    {.kernel = [](const Tensor& self, int64_t high, Generator* generator,
                  TensorOptions options) { return like(self, 0, high, generator, options); },
     .constant = true,
     .forms = kFunction}};

const Op<Tensor(const Tensor&, int64_t, int64_t, Generator*, TensorOptions)> kRandintLike{
    "randint_like.low(Tensor self, int low, int high, *, Generator? generator=None, "
    "TensorOptions options) -> Tensor",
    {.kernel = like, .constant = true, .forms = kFunction}};

const Op<Tensor(int64_t, Generator*, TensorOptions)> kRandperm{
    "randperm(int n, *, Generator? generator=None, TensorOptions options) -> Tensor",
    {.kernel = permutation}};

}  // namespace
}  // namespace rushlight::ops
