// Tensors whose elements follow from their positions.

#include "rushlight/ops/creation/ranges.h"

#include <cmath>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/kernel.h"
#include "rushlight/ops/own_steps.h"
#include "rushlight/ops/view/view.h"
#include "rushlight/tensor/promotion.h"

namespace rushlight::ops {
namespace {

constexpr int64_t kBlock = 1024;
/// How many elements one CPU program fills.
constexpr int64_t kGrain = 64 * kBlock;

/// An element, given its i64 position and the length.
using Term = Tile (*)(const Tile& index, const Tile& length, List<Tile> numbers);

void fill_terms(Array out, List<Tile> numbers, Tile per_program, Term term) {
  for (const Tile at : own_steps(per_program, out.size(0), kBlock)) {
    Tile value = term(at + ir::arange(kBlock), out.size(0), numbers);
    // What a small integer type cannot hold wraps.
    if (is_integer(out.dtype())) value = value.to(ir::i64);
    out.store({ir::multiple_of(at, kBlock)}, value);
  }
}

const Kernel kFillTerms{"range", fill_terms};

Tensor sequence(std::string_view op, int64_t length, DType dtype, Device device, Term term,
                List<Argument> numbers) {
  if (dtype == DType::Bool) fail<NotImplementedError>("{} is not implemented for {}", op, dtype);
  Tensor out = Tensor::empty({length}, dtype, device);
  const int64_t per_program = chip(device).simt ? kBlock : kGrain;
  kFillTerms.launch({ceil_div(length, per_program)}, out, numbers, per_program, term);
  return out;
}

Tile progression_term(const Tile& index, const Tile&, List<Tile> numbers) {
  if (!is_float(numbers[0].dtype())) return numbers[0] + numbers[1] * index;
  return ir::fma(numbers[1], index, numbers[0]);
}

int64_t progression_length(Scalar start, Scalar end, Scalar step, bool whole_numbers) {
  const double from = start.to_double();
  const double to = end.to_double();
  const double by = step.to_double();
  if (!(by > 0 || by < 0)) fail("arange: the step must be nonzero, but got {}", step);
  if (!std::isfinite(from) || !std::isfinite(to)) {
    fail("arange: the range must be finite, but got {} to {}", start, end);
  }
  if (by > 0 ? to < from : to > from) {
    fail("arange: a step of {} does not lead from {} to {}", step, start, end);
  }
  const double length = std::ceil((to - from) / by);
  if (!(length < 0x1p62)) fail("arange: {} to {} by {} has too many elements", start, end, step);
  if (!whole_numbers) return static_cast<int64_t>(length);
  if (step.to_int() == 0) fail<ValueError>("arange: the step {} is 0 as an integer", step);
  // A double would lose the last digits of large bounds.
  const __int128 span = static_cast<__int128>(end.to_int()) - start.to_int();
  return static_cast<int64_t>((span + step.to_int() - (by > 0 ? 1 : -1)) / step.to_int());
}

Tensor progression(Scalar start, Scalar end, Scalar step, TensorOptions options) {
  const bool whole_numbers = !start.is_float() && !end.is_float() && !step.is_float();
  const DType dtype = options.dtype.value_or(whole_numbers ? DType::Int64 : default_dtype());
  if (is_complex(dtype)) fail<NotImplementedError>("arange is not implemented for {}", dtype);
  const int64_t length = progression_length(start, end, step, dtype == DType::Int64);
  const DType compute = is_float(dtype) ? DType::Float64 : DType::Int64;
  return sequence("arange", length, dtype, device_of(options), progression_term,
                  {{start, compute}, {step, compute}});
}

/// As `progression`, but `end` is included if a step lands on it.
Tensor closed_progression(Scalar start, Scalar end, Scalar step, TensorOptions options) {
  progression_length(start, end, step, false);
  const DType dtype = options.dtype.value_or(default_dtype());
  const DType compute = is_inexact(dtype) ? DType::Float64 : DType::Int64;
  const double steps = (end.to_double() - start.to_double()) / step.to_double();
  return sequence("range", static_cast<int64_t>(steps) + 1, dtype, device_of(options),
                  progression_term, {{start, compute}, {step, compute}});
}

/// Counts from the nearer end, so that both ends are exact. `numbers` are start, end and step.
Tile spaced_term(const Tile& index, const Tile& length, List<Tile> numbers) {
  const Tile near = (index < length / 2) | (length == 1);
  const Tile distance = ir::where(near, index, index - (length - 1));
  return ir::fma(numbers[2], distance, ir::where(near, numbers[0], numbers[1]));
}

Tile power_term(const Tile& index, const Tile& length, List<Tile> numbers) {
  const Tile base = numbers[3];
  const Tile exponent = spaced_term(index, length, numbers);
  const Tile power = ir::pow(base, exponent);
  if (is_complex(power.dtype())) return power;
  // A GPU's `pow` may fall just short of a whole number, which an integer dtype would cut down.
  const Tile whole =
      (base == ir::floor(base)) & (exponent == ir::floor(exponent)) & (exponent >= 0);
  return ir::where(whole, ir::round(power), power);
}

/// A bound of `linspace` or `logspace`.
Scalar bound_of(std::string_view op, const Box& bound) {
  if (bound.is_scalar()) return bound.scalar();
  if (bound.tensor().dim() != 0) {
    fail("{}: a bound must have no dimensions, but has shape {}", op, bound.tensor().sizes());
  }
  return bound.tensor().item();
}

/// The dtype and the rounded bounds of `linspace` or `logspace`.
struct Span {
  Span(std::string_view op, const Box& start, const Box& end, int64_t steps, OptionalDType given)
      : from(bound_of(op, start)), to(bound_of(op, end)), steps(steps) {
    if (steps < 0) fail("{}: the number of steps must not be negative, but got {}", op, steps);
    const bool has_complex = from.is_complex() || to.is_complex();
    dtype = given.value_or(default_dtype_of(has_complex ? Category::Complex : Category::Float));
    if (has_complex && !is_complex(dtype)) fail("{}: {} cannot hold complex bounds", op, dtype);
    from.check_fits(dtype);
    to.check_fits(dtype);
    from = rounded_to(from, dtype);
    to = rounded_to(to, dtype);
  }

  /// From, to and the step between elements.
  SmallVector<Argument, 4> numbers(DType compute) const {
    const auto step = [&](double length) {
      const double rounded = rounded_to(length, real_type(compute)).real();
      return steps > 1 ? rounded / static_cast<double>(steps - 1) : 0;
    };
    return {
        {from, compute},
        {to, compute},
        {Scalar::complex(step(to.real() - from.real()), step(to.imag() - from.imag())), compute}};
  }

  Scalar from;
  Scalar to;
  int64_t steps;
  DType dtype = DType::Float32;
};

Tensor evenly_spaced(const Box& start, const Box& end, int64_t steps, TensorOptions options) {
  const Span span("linspace", start, end, steps, options.dtype);
  const DType compute = is_inexact(span.dtype) ? compute_type(span.dtype) : DType::Float64;
  return sequence("linspace", steps, span.dtype, device_of(options), spaced_term,
                  span.numbers(compute));
}

Tensor evenly_spaced_powers(const Box& start, const Box& end, int64_t steps, double base,
                            TensorOptions options) {
  const Span span("logspace", start, end, steps, options.dtype);
  const DType compute = is_complex(span.dtype) ? DType::Complex128 : DType::Float64;
  SmallVector<Argument, 4> numbers = span.numbers(compute);
  numbers.push_back({base, compute});
  return sequence("logspace", steps, span.dtype, device_of(options), power_term, numbers);
}

}  // namespace

const Op<Tensor(Scalar, TensorOptions)> arange{
    "arange(Scalar end, *, TensorOptions options) -> Tensor",
    {.kernel = [](Scalar end, TensorOptions options) { return progression(0, end, 1, options); }}};

const Op<Tensor(Scalar, Scalar, Scalar, TensorOptions)> arange_start_step{
    "arange.start_step(Scalar start, Scalar end, Scalar step=1, *, TensorOptions options) "
    "-> Tensor",
    {.kernel = progression}};

const Op<decltype(closed_progression)> range{
    "range(Scalar start, Scalar end, Scalar step=1, *, TensorOptions options) -> Tensor",
    {.kernel = closed_progression}};

const Op<Tensor(const Box&, const Box&, int64_t, TensorOptions)> linspace{
    "linspace(Operand start, Operand end, int steps, *, TensorOptions options) -> Tensor",
    {.kernel = evenly_spaced, .constant = true, .forms = kFunction}};

const Op<Tensor(const Box&, const Box&, int64_t, double, TensorOptions)> logspace{
    "logspace(Operand start, Operand end, int steps, float base=10.0, *, TensorOptions options) "
    "-> Tensor",
    {.kernel = evenly_spaced_powers, .constant = true, .forms = kFunction}};

const Op<Tensor(int64_t, OptionalInt, TensorOptions)> eye{
    "eye(int n, int? m=None, *, TensorOptions options) -> Tensor",
    {.kernel = [](int64_t rows, OptionalInt columns, TensorOptions options) {
      Tensor out = zeros({rows, columns.value_or(rows)}, options);
      fill.in_place(diagonal(out), 1);
      return out;
    }}};

}  // namespace rushlight::ops
