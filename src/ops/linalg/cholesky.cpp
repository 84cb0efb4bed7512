// The Cholesky factorisation, and what is computed from a factor.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/linalg/matrices.h"
#include "rushlight/ops/linalg/solve.h"
#include "rushlight/ops/matmul/matmul.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

Tensor flipped_if(bool upper, const Tensor& a) { return upper ? transposed(a) : a; }

Tensors factorise(const Tensor& a, bool upper, bool check_errors) {
  check_square("linalg.cholesky", a);
  const HostMatrices factors(flipped_if(upper, a));
  const HostMatrices failures(a, batch_shape(a), 1, 1);
  for (int64_t i = 0; i < factors.count(); ++i) {
    const int64_t order = dense::cholesky(factors[i]);
    if (order != 0 && check_errors) {
      fail_matrix("linalg.cholesky", a, i,
                  format("is not positive-definite: see its leading minor of order {}", order));
    }
    *failures[i].data = static_cast<double>(order);
  }
  return {flipped_if(upper, factors.result()),
          to_dtype(reshape(failures.result(), batch_shape(a)), DType::Int32)};
}

/// The gradient among symmetric matrices (Murray, 2016).
Tensor gradient_of_product(const Tensor& lower, const Tensor& grad) {
  const Tensor inner = tril(matmul(transposed(lower), grad));
  const Tensor symmetric = (inner + transposed(tril(inner, -1))) * 0.5;
  return linalg_solve_triangular(lower, linalg_solve_triangular(transposed(lower), symmetric, true),
                                 false, false);
}

Tensor solve_with_factor(const Tensor& b, const Tensor& factor, bool upper) {
  check_system("cholesky_solve", factor, b, true);
  const Tensor lower = flipped_if(upper, factor);
  return linalg_solve_triangular(transposed(lower), linalg_solve_triangular(lower, b, false), true);
}

}  // namespace

const Op<Tensors(const Tensor&, bool, bool)> linalg_cholesky_ex{
    "linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> "
    "(Tensor L, Tensor info)",
    {.kernel = factorise,
     .derivative =
         [](Recorder& r, const Tensor& self, bool upper, bool) {
           r.gradient(self, [upper, factor = r.save(r.result())](const Tensor& grad) {
             return gradient_of_product(flipped_if(upper, *factor), flipped_if(upper, grad));
           });
         },
     .forms = kHidden}};

const Op<Tensor(const Tensor&, bool)> cholesky{
    "cholesky(Tensor self, bool upper=False) -> Tensor",
    {.composed = [](const Tensor& self, bool upper) -> Tensor {
      return linalg_cholesky_ex(self, upper, true)[0];
    }}};

const Op<Tensor(const Tensor&, const Tensor&, bool)> cholesky_solve{
    "cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
    {.composed = solve_with_factor}};

const Op<Tensor(const Tensor&, bool)> cholesky_inverse{
    "cholesky_inverse(Tensor self, bool upper=False) -> Tensor",
    {.composed = [](const Tensor& self, bool upper) {
      check_square("cholesky_inverse", self);
      return solve_with_factor(identity_like(self), self, upper);
    }}};

}  // namespace rushlight::ops
