// Factorisations with an orthogonal factor: QR, and the eigenvectors of a symmetric matrix.

#include <algorithm>

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/linalg/matrices.h"
#include "rushlight/ops/linalg/solve.h"
#include "rushlight/ops/matmul/matmul.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

Tensors factorise_qr(const Tensor& a, std::string_view mode) {
  check_matrices("linalg.qr", a);
  if (mode != "reduced" && mode != "complete" && mode != "r") {
    fail("linalg.qr: the mode must be 'reduced', 'complete' or 'r', but is '{}'", mode);
  }
  const int64_t rows = a.size(-2);
  const int64_t inner = mode == "complete" ? rows : std::min(rows, a.size(-1));
  const HostMatrices r(a);
  const HostMatrices q(a, batch_shape(a), rows, mode == "r" ? 0 : inner);
  for (int64_t i = 0; i < std::max(r.count(), q.count()); ++i) dense::qr(r[i], q[i]);
  return {mode == "r" ? empty({0}, a.options()) : q.result(),
          clone(narrow(r.result(), -2, 0, inner))};
}

/// For a square `r` (Seeger, Hetzel, Dai, Meissner and Lawrence, 2017).
Tensor gradient_of_tall(const Tensor& q, const Tensor& r, const Tensor& of_q, const Tensor& of_r) {
  const Tensor inner = tril(matmul(r, transposed(of_r)) - matmul(transposed(of_q), q));
  const Tensor symmetric = inner + transposed(tril(inner, -1));
  return linalg_solve_triangular(transposed(r), of_q + matmul(q, symmetric), false, false);
}

Tensor gradient_of_qr(const Tensor& q, const Tensor& r, const Tensor& of_q, const Tensor& of_r) {
  const int64_t side = r.size(-2);
  const int64_t extra = r.size(-1) - side;
  if (extra == 0) return gradient_of_tall(q, r, of_q, of_r);
  // The leading square decides Q. The other columns of R are those of A, seen in that basis.
  const Tensor of_rest = narrow(of_r, -1, side, extra);
  const Tensor through_rest = matmul(matmul(q, narrow(r, -1, side, extra)), transposed(of_rest));
  return cat(
      {gradient_of_tall(q, narrow(r, -1, 0, side), of_q + through_rest, narrow(of_r, -1, 0, side)),
       matmul(q, of_rest)},
      -1);
}

void derive_qr(Recorder& recorder, const Tensor& a, std::string_view mode) {
  const bool is_unique = mode == "reduced" || (mode == "complete" && a.size(-2) <= a.size(-1));
  recorder.gradients({a}, [is_unique, q = recorder.save(recorder.result(0)),
                           r = recorder.save(recorder.result(1))](const Gradients& incoming) {
    if (!is_unique) fail("linalg.qr has no derivative in this mode. Use mode='reduced'.");
    return Tensors{gradient_of_qr(*q, *r, incoming[0], incoming[1])};
  });
}

Tensors diagonalise(const Tensor& a, std::string_view triangle) {
  check_square("linalg.eigh", a);
  const bool upper = triangle == "U" || triangle == "u";
  if (!upper && triangle != "L" && triangle != "l") {
    fail("linalg.eigh: UPLO must be 'L' or 'U', but is '{}'", triangle);
  }
  const HostMatrices vectors(upper ? transposed(a) : a);
  const HostMatrices values(a, batch_shape(a), a.size(-1), 1);
  for (int64_t i = 0; i < vectors.count(); ++i) {
    if (!dense::symmetric_eigen(vectors[i], values[i].data)) {
      fail_matrix("linalg.eigh", a, i, "did not converge; it may hold a NaN or an infinity");
    }
  }
  return {select(values.result(), -1, 0), vectors.result()};
}

void derive_eigen(Recorder& r, const Tensor& a, std::string_view) {
  r.gradients(
      {a}, [values = r.save(r.result(0)), saved = r.save(r.result(1))](const Gradients& incoming) {
        const Tensor vectors = *saved;
        const Tensor identity = identity_like(vectors);
        Tensor inner = identity * unsqueeze(incoming[0], -1);
        // Eigenvalues alone have a gradient even where some are equal.
        if (incoming.arrived(1)) {
          const Tensor turn = matmul(transposed(vectors), incoming[1]);
          const Tensor gaps = unsqueeze(*values, -2) - unsqueeze(*values, -1) + identity;
          inner = inner + (turn - transposed(turn)) / (gaps * 2);
        }
        return Tensors{matmul(matmul(vectors, inner), transposed(vectors))};
      });
}

}  // namespace

const Op<Tensors(const Tensor&, std::string_view)> linalg_qr{
    "linalg_qr(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)",
    {.kernel = factorise_qr, .derivative = derive_qr, .forms = kHidden}};

const Op<Tensors(const Tensor&, std::string_view)> linalg_eigh{
    "linalg_eigh(Tensor self, str UPLO='L') -> (Tensor eigenvalues, Tensor eigenvectors)",
    {.kernel = diagonalise, .derivative = derive_eigen, .forms = kHidden}};

const Op<Tensor(const Tensor&, std::string_view)> linalg_eigvalsh{
    "linalg_eigvalsh(Tensor self, str UPLO='L') -> Tensor",
    {.composed = [](const Tensor& self, std::string_view triangle) -> Tensor {
       return linalg_eigh(self, triangle)[0];
     },
     .forms = kHidden}};

}  // namespace rushlight::ops
