// What depends on the numerical rank of a matrix: that rank, the pseudo-inverse, and least squares.
// The derivatives hold where the rank is constant (Golub and Pereyra, 1973).

#include <cmath>

#include "rushlight/base/device_types.h"
#include "rushlight/ops/linalg/linalg.h"
#include "rushlight/ops/pointwise/comparison.h"
#include "rushlight/ops/pointwise/selection.h"
#include "rushlight/ops/pointwise/unary.h"
#include "rushlight/ops/reduction/extreme.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/reduction/truth.h"

namespace rushlight::ops {
namespace {

double epsilon_of(const Tensor& a) {
  return std::ldexp(1, -info(real_type(a.dtype())).mantissa_bits);
}

double usual_tolerance(const Tensor& a) {
  return epsilon_of(a) * static_cast<double>(std::max(a.size(-2), a.size(-1)));
}

Tensor tolerance_of(const Box& given, const Tensor& a) {
  if (given.is_tensor() ? is_complex(given.tensor().dtype()) : given.scalar().is_complex()) {
    fail("a tolerance must be real");
  }
  if (given.is_tensor()) return unsqueeze(to(given.tensor(), a.device(), DType::Float64), -1);
  return full({1}, given.scalar(), {DType::Float64, a.device()});
}

/// Which of the singular values or eigenvalues of `a` do not count as zero.
Tensor are_significant(const Tensor& values, const Tensor& a, const Box& atol, const Box& rtol) {
  const Tensor absolute = tolerance_of(atol.is_none() ? Box(0) : atol, a);
  Tensor relative = tolerance_of(rtol.is_none() ? Box(usual_tolerance(a)) : rtol, a);
  if (rtol.is_none()) relative = where(gt(absolute, 0), 0, relative);
  const Tensor sizes = abs(values);
  if (values.size(-1) == 0) return gt(sizes, 0);
  return gt(sizes, maximum(absolute, relative * amax(sizes, {-1}, true)));
}

Tensor rank_of(const Tensor& a, const Box& atol, const Box& rtol, bool hermitian) {
  const Tensor values = hermitian ? linalg_eigvalsh(a) : linalg_svdvals(a);
  return sum(are_significant(values, a, atol, rtol), {-1});
}

Tensor pseudo_invert(const Tensor& a, const Box& atol, const Box& rtol, bool hermitian) {
  check_matrices("linalg.pinv", a);
  const Tensors parts = hermitian ? linalg_eigh(widened(a)) : linalg_svd(widened(a), false);
  const Tensor& values = parts[hermitian ? 0 : 1];
  const Tensor inverted = where(are_significant(values, a, atol, rtol), reciprocal(values), 0);
  const Tensor v = hermitian ? parts[1] : adjoint(parts[2]);
  return to_dtype(matmul(v * unsqueeze(inverted, -2), adjoint(parts[hermitian ? 1 : 0])),
                  a.dtype());
}

void derive_pseudo_inverse(Recorder& r, const Tensor& a, const Box& atol, const Box& rtol, bool) {
  r.handles_complex();
  for (const Box& tolerance : {atol, rtol}) {
    if (tolerance.is_tensor()) r.ignore(tolerance.tensor());
  }
  r.gradient(a, [saved = r.save(a), result = r.save(r.result())](const Tensor& of_result) {
    // The order of the products avoids squares of the longer side of a tall matrix.
    const bool is_wide = of_result.size(-2) > of_result.size(-1);
    const auto upright = [&](const Tensor& x) { return is_wide ? adjoint(x) : x; };
    const Tensor matrix = upright(*saved);
    const Tensor p = upright(*result);
    const Tensor grad = upright(of_result);
    const Tensor ph = adjoint(p);
    const Tensor beside = matmul(adjoint(grad), matmul(p, ph));
    const Tensor across = matmul(p, adjoint(grad));
    return upright(beside - matmul(matrix, matmul(p, beside)) +
                   matmul(ph, across - matmul(across, matmul(p, matrix)) - adjoint(across)));
  });
}

const Op<decltype(pseudo_invert)> kPseudoInverse{
    "linalg_pinv(Tensor self, *, Operand? atol=None, Operand? rtol=None, bool hermitian=False) -> "
    "Tensor",
    {.kernel = pseudo_invert, .derivative = derive_pseudo_inverse, .forms = kHidden}};

const Op<Tensor(const Tensor&, const Box&, bool)> kRelativePseudoInverse{
    "linalg_pinv.rcond(Tensor self, Operand rcond, bool hermitian=False) -> Tensor",
    {.composed = [](const Tensor& a, const Box& rcond,
                    bool hermitian) { return kPseudoInverse(a, Box(), rcond, hermitian); },
     .forms = kHidden}};

const Op<Tensor(const Tensor&, double)> kOldPseudoInverse{
    "pinverse(Tensor self, float rcond=1e-15) -> Tensor",
    {.composed = [](const Tensor& a, double rcond) { return kPseudoInverse(a, Box(), rcond); }}};

const Op<decltype(rank_of)> kRank{
    "linalg_matrix_rank(Tensor self, *, Operand? atol=None, Operand? rtol=None, bool "
    "hermitian=False) -> Tensor",
    {.composed = rank_of, .constant = true, .forms = kHidden}};

const Op<Tensor(const Tensor&, const Box&, bool)> kAbsoluteRank{
    "linalg_matrix_rank.tol(Tensor self, Operand tol, bool hermitian=False) -> Tensor",
    {.composed = [](const Tensor& a, const Box& tol,
                    bool hermitian) { return kRank(a, tol, 0, hermitian); },
     .forms = kHidden}};

Tensor fit_full_rank(const Tensor& a, const Tensor& b) {
  const bool is_wide = a.size(-2) < a.size(-1);
  const Tensors parts = linalg_qr(is_wide ? adjoint(a) : a);
  const HostBatch ranks(sum(eq(diagonal_of(parts[1]), 0), {-1}, false, DType::Int32),
                        batch_shape(a), 0);
  check_statuses("linalg.lstsq", a, ranks, "lacks the full rank that the driver 'gels' needs");
  if (is_wide) return matmul(parts[0], linalg_solve_triangular(adjoint(parts[1]), b, false));
  return linalg_solve_triangular(parts[1], matmul(adjoint(parts[0]), b), true);
}

/// The solution of least norm, and unless the rank `is_full`, the rank and the singular values.
Tensors fit(const Tensor& a, const Tensor& b, double rcond, bool is_full) {
  Tensors found{Tensor(), empty({0}, a.options().with(DType::Int64)), empty({0}, real_options(a))};
  if (is_full) {
    found[0] = fit_full_rank(widened(a), widened(b));
  } else {
    const Tensors parts = linalg_svd(widened(a), false);
    const Tensor kept = are_significant(parts[1], a, Box(), rcond);
    const Tensor shares = matmul(adjoint(parts[0]), widened(b)) / unsqueeze(parts[1], -1);
    found = {matmul(adjoint(parts[2]), where(unsqueeze(kept, -1), shares, 0)), sum(kept, {-1}),
             to_dtype(parts[1], real_type(a.dtype()))};
  }
  found[0] = to_dtype(found[0], a.dtype());
  return found;
}

void derive_fit(Recorder& r, const Tensor& a, const Tensor& b, double rcond, bool is_full) {
  r.handles_complex();
  r.constant_result(2);
  r.gradients({a, b}, [saved_a = r.save(a), saved_b = r.save(b), solution = r.save(r.result()),
                       rtol = is_full ? 0 : rcond](const Gradients& incoming) {
    const Tensor matrix = *saved_a;
    const Tensor p = kPseudoInverse(matrix, Box(), rtol);
    const Tensor of_b = matmul(adjoint(p), incoming[0]);
    if (!incoming.wants(0)) return Tensors{Tensor(), of_b};
    const Tensor x = *solution;
    const Tensor unseen = incoming[0] - matmul(adjoint(matrix), of_b);
    return Tensors{matmul(*saved_b - matmul(matrix, x), adjoint(matmul(p, of_b))) +
                       matmul3(adjoint(p), x, adjoint(unseen)) - matmul(of_b, adjoint(x)),
                   of_b};
  });
}

const Op<decltype(fit)> kFit{
    "_lstsq(Tensor A, Tensor B, float rcond, bool full_rank) -> (Tensor, Tensor, Tensor)",
    {.kernel = fit, .derivative = derive_fit, .forms = kHidden}};

Tensors least_squares(const Tensor& a, const Tensor& given, std::optional<double> rcond,
                      std::optional<std::string_view> named) {
  check_matrices("linalg.lstsq", a);
  check_alike("linalg.lstsq", a, given);
  const std::string_view driver =
      named.value_or(is_accelerator(a.device().type) ? "gels" : "gelsy");
  const bool has_values = driver == "gelsd" || driver == "gelss";
  if (!has_values && driver != "gels" && driver != "gelsy") {
    fail("linalg.lstsq: the driver must be gels, gelsy, gelsd or gelss, but is '{}'", driver);
  }
  const bool is_vector = holds_vectors(a, given);
  const Tensor b = is_vector ? unsqueeze(given, -1) : given;
  if (b.dim() != a.dim() || b.size(-2) != a.size(-2)) {
    fail("linalg.lstsq: A {} and B {} do not fit the equation AX = B", a.sizes(), given.sizes());
  }
  const double cut = rcond.value_or(usual_tolerance(a));
  const Tensors found = kFit(a, b, cut < 0 ? epsilon_of(a) : cut, driver == "gels");

  // Even when there are none, they require grad as the solution does.
  Tensor residuals = clone(real(narrow(flatten(found[0]), 0, 0, 0)));
  if (a.size(-2) > a.size(-1) && driver != "gelsy" &&
      (a.device().is_meta() || all(eq(found[1], a.size(-1))).item().to_bool())) {
    const Tensor errors = matmul(widened(a), widened(found[0])) - b;
    residuals = to_dtype(sum(real(errors * conj(errors)), {-2}), residuals.dtype());
  }
  return {is_vector ? select(found[0], -1, 0) : found[0], residuals, found[1],
          has_values ? found[2] : empty({0}, real_options(a))};
}

const Op<decltype(least_squares)> kLeastSquares{
    "linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) -> (Tensor "
    "solution, Tensor residuals, Tensor rank, Tensor singular_values)",
    {.composed = least_squares, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::ops
