#include "rushlight/ops/pointwise/comparison.h"

#include "rushlight/ops/pointwise/formulas.h"

namespace rushlight::ops {
namespace {

using enum ir::Opcode;

template <ir::Opcode Relation>
Pointwise::Definition of_relation() {
  return {.forward = [](Tile a, Tile b) { return ir::elementwise(Relation, {a, b}); },
          .promote = Promote::ToBool,
          .accepts = Relation == Eq || Relation == Ne ? kAnyOrComplex : kAnyType};
}

Pointwise::Definition predicate(Formula test, Accepts accepts = kAnyOrComplex) {
  return {.forward = test, .promote = Promote::ToBool, .accepts = accepts, .forms = kUsual};
}

const Pointwise kTolerance{
    Unlisted(),
    "isclose(Tensor other, float rtol, float atol) -> Tensor",
    {.forward = [](Tile b, Tile rtol, Tile atol) { return ir::real(atol) + ir::abs(rtol * b); },
     .promote = Promote::ToRealFloat,
     .accepts = kAnyOrComplex}};

const Pointwise kWithin{
    Unlisted(), "isclose(Tensor self, Tensor other, Tensor tolerance, bool equal_nan) -> Tensor",
    predicate([](Tile a, Tile b, Tile tolerance, Tile equal_nan) {
      const Tile error = ir::abs(a - b);
      return (a == b) | (formulas::is_finite(error) & (error <= ir::real(tolerance))) |
             ((equal_nan != 0) & ir::is_nan(a) & ir::is_nan(b));
    })};

Tensor compare_closely(const Tensor& self, const Tensor& other, double rtol, double atol,
                       bool equal_nan) {
  if (self.dtype() != other.dtype()) {
    fail("isclose: the dtypes must match, but got {} and {}", self.dtype(), other.dtype());
  }
  if (!(rtol >= 0 && atol >= 0)) {
    fail("isclose: tolerances must not be negative, but got rtol={} and atol={}", rtol, atol);
  }
  // Integers that differ may be equal as floats.
  if (rtol == 0 && atol == 0 && !is_inexact(self.dtype())) return eq(self, other);
  return kWithin(self, other, kTolerance(other, rtol, atol), equal_nan);
}

}  // namespace

const Pointwise eq{"eq(Tensor self, Operand other) -> Tensor", of_relation<Eq>()};
const Pointwise ne{"ne(Tensor self, Operand other) -> Tensor", of_relation<Ne>()};
const Pointwise lt{"lt(Tensor self, Operand other) -> Tensor", of_relation<Lt>()};
const Pointwise le{"le(Tensor self, Operand other) -> Tensor", of_relation<Le>()};
const Pointwise gt{"gt(Tensor self, Operand other) -> Tensor", of_relation<Gt>()};
const Pointwise ge{"ge(Tensor self, Operand other) -> Tensor", of_relation<Ge>()};

const Pointwise isnan{"isnan(Tensor self) -> Tensor",
                      predicate([](Tile x) { return ir::is_nan(x); })};

const Pointwise isinf{"isinf(Tensor self) -> Tensor", predicate([](Tile x) {
                        const auto is_infinite = [](const Tile& part) {
                          return ~(formulas::is_finite(part) | ir::is_nan(part));
                        };
                        return is_complex(x.dtype())
                                   ? is_infinite(ir::real(x)) | is_infinite(ir::imag(x))
                                   : is_infinite(x);
                      })};

const Pointwise isposinf{"isposinf(Tensor self) -> Tensor",
                         predicate([](Tile x) { return x == ir::kInfinity; }, kAnyType)};

const Pointwise isneginf{"isneginf(Tensor self) -> Tensor",
                         predicate([](Tile x) { return x == -ir::kInfinity; }, kAnyType)};

const Pointwise isfinite{"isfinite(Tensor self) -> Tensor",
                         predicate([](Tile x) { return formulas::is_finite(x); })};

const Op<Tensor(const Tensor&, const Tensor&, double, double, bool)> isclose{
    "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) "
    "-> Tensor",
    {.kernel = compare_closely}};

const Alias kAliases[] = {{"not_equal", "ne"},
                          {"less", "lt"},
                          {"less_equal", "le"},
                          {"greater", "gt"},
                          {"greater_equal", "ge"}};

}  // namespace rushlight::ops
