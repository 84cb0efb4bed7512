// Linear systems, inverses and determinants.

#include "rushlight/ops/linalg/solve.h"

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/linalg/matrices.h"
#include "rushlight/ops/matmul/matmul.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/unary.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

/// States the gradients of x in a x = b. `solve` takes the transpose of `a` and a right side, and
/// `mask` zeroes the elements of `a` that were not read.
template <class Solve, class Mask>
void derive_system(Recorder& r, const Tensor& a, const Tensor& b, Solve solve, Mask mask) {
  const bool wants_a = Recorder::needs(a);
  const Tensor solution = wants_a ? r.result() : Tensor();
  r.gradients({a, b}, [=, a = r.save(a), x = r.save(solution)](const Gradients& incoming) {
    const Tensor of_b = solve(transposed(*a), incoming[0]);
    return Tensors{wants_a ? mask(-matmul(of_b, transposed(*x))) : Tensor(), of_b};
  });
}

Tensor substitute(const Tensor& a, const Tensor& b, bool upper, bool unit) {
  const Shape batch = broadcast_shapes(batch_shape(a), batch_shape(b));
  const HostMatrices triangles(unit ? (upper ? triu(a, 1) : tril(a, -1)) + identity_like(a) : a,
                               batch);
  const HostMatrices x(b, batch);
  for (int64_t i = 0; i < x.count(); ++i) dense::solve_triangular(triangles[i], x[i], upper);
  return x.result();
}

const Op<Tensor(const Tensor&, const Tensor&, bool, bool)> kSubstitute{
    "_solve_triangular(Tensor A, Tensor B, bool upper, bool unitriangular) -> Tensor",
    {.kernel = substitute,
     .derivative =
         [](Recorder& r, const Tensor& a, const Tensor& b, bool upper, bool unit) {
           derive_system(
               r, a, b,
               [=](const Tensor& flipped, const Tensor& grad) {
                 return linalg_solve_triangular(flipped, grad, !upper, true, unit);
               },
               [=](const Tensor& full) {
                 return upper ? triu(full, unit ? 1 : 0) : tril(full, unit ? -1 : 0);
               });
         },
     .forms = kHidden}};

Tensor eliminate(const Tensor& a, const Tensor& b) {
  const Shape batch = broadcast_shapes(batch_shape(a), batch_shape(b));
  const HostMatrices factors(a, batch);
  const HostMatrices x(b, batch);
  for (int64_t i = 0; i < x.count(); ++i) {
    if (const int64_t pivot = dense::solve(factors[i], x[i])) {
      fail_matrix("linalg.solve", a, i, format("is singular: pivot {} is zero", pivot));
    }
  }
  return x.result();
}

void derive_elimination(Recorder& r, const Tensor& a, const Tensor& b);

const Op<Tensor(const Tensor&, const Tensor&)> kEliminate{
    "_solve(Tensor A, Tensor B) -> Tensor",
    {.kernel = eliminate, .derivative = derive_elimination, .forms = kHidden}};

void derive_elimination(Recorder& r, const Tensor& a, const Tensor& b) {
  derive_system(
      r, a, b, [](const Tensor& flipped, const Tensor& grad) { return kEliminate(flipped, grad); },
      [](const Tensor& full) { return full; });
}

Tensor solve(const Tensor& a, const Tensor& b, bool left) {
  check_square("linalg.solve", a);
  const bool is_vector = b.dim() == 1 || b.sizes() == a.sizes().drop_back();
  if (is_vector && !left) fail("linalg.solve: with left=False, B must be a matrix");
  const Tensor sides = is_vector ? unsqueeze(b, -1) : b;
  check_system("linalg.solve", a, sides, left);
  if (!left) return transposed(kEliminate(transposed(a), transposed(sides)));
  return is_vector ? select(kEliminate(a, sides), -1, 0) : kEliminate(a, sides);
}

Tensor invert(const Tensor& a) {
  check_square("linalg.inv", a);
  return kEliminate(a, identity_like(a));
}

Tensors signed_log_determinant(const Tensor& a) {
  check_square("linalg.slogdet", a);
  if (a.size(-1) == 0) {
    return {ones(batch_shape(a), a.options()), zeros(batch_shape(a), a.options())};
  }
  const HostMatrices factors(a);
  const HostMatrices pairs(a, batch_shape(a), 2, 1);
  for (int64_t i = 0; i < factors.count(); ++i) {
    const dense::LogDeterminant found = dense::log_determinant(factors[i]);
    pairs[i].data[0] = found.sign;
    pairs[i].data[1] = found.log_magnitude;
  }
  const Tensor both = select(pairs.result(), -1, 0);
  return {clone(select(both, -1, 0)), clone(select(both, -1, 1))};
}

}  // namespace

const Op<Tensor(const Tensor&, const Tensor&, bool, bool, bool)> linalg_solve_triangular{
    "linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, "
    "bool unitriangular=False) -> Tensor",
    {.composed =
         [](const Tensor& a, const Tensor& b, bool upper, bool left, bool unit) {
           check_system("linalg.solve_triangular", a, b, left);
           if (left) return kSubstitute(a, b, upper, unit);
           return transposed(kSubstitute(transposed(a), transposed(b), !upper, unit));
         },
     .forms = kHidden}};

const Op<Tensor(const Tensor&, const Tensor&, bool)> linalg_solve{
    "linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
    {.composed = solve, .forms = kHidden}};

const Op<Tensor(const Tensor&)> linalg_inv{"linalg_inv(Tensor A) -> Tensor",
                                           {.composed = invert, .forms = kHidden}};

const Op<Tensor(const Tensor&)> inverse{"inverse(Tensor self) -> Tensor", {.composed = invert}};

const Op<Tensors(const Tensor&)> slogdet{
    "slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)",
    {.kernel = signed_log_determinant, .derivative = [](Recorder& r, const Tensor& self) {
       r.constant_result(0);
       r.gradients({self}, [a = r.save(self)](const Gradients& incoming) {
         return Tensors{unsqueeze(unsqueeze(incoming[1], -1), -1) * transposed(invert(*a))};
       });
     }}};

const Op<Tensor(const Tensor&)> logdet{"logdet(Tensor self) -> Tensor",
                                       {.composed = [](const Tensor& self) {
                                         const Tensors parts = slogdet(self);
                                         return log(parts[0]) + parts[1];
                                       }}};

}  // namespace rushlight::ops
