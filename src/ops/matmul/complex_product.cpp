// In memory, a row of a is its real and imaginary parts in turn. Against rows of b and of i b in
// turn, a real product then gives the parts of a b in turn, at the speed of the real kernels.

#include "rushlight/ops/matmul/complex_product.h"

#include "rushlight/ir/complex.h"
#include "rushlight/ops/complex/complex.h"
#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/creation/factories.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/shape/shape.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

const Pointwise kQuarterTurn{
    Unlisted(),
    "matmul(Tensor self) -> Tensor",
    {.forward = [](Tile z) { return ir::make_complex(-ir::imag(z), ir::real(z)); },
     .accepts = kComplex}};

Tensor as_real_rows(const Tensor& matrices) { return flatten(view_as_real(matrices), -2, -1); }

Tensor as_complex_rows(const Tensor& rows) {
  Shape sizes = rows.sizes().drop_back();
  sizes.append({rows.size(-1) / 2, 2});
  return pairs_as_complex(view(rows, sizes));
}

/// Copies `b`, at twice its size.
Tensor turning_right_factor(std::string_view op, const Tensor& a, const Tensor& b) {
  const Tensor turned = flatten(stack({b, kQuarterTurn(b)}, -2), -3, -2);
  return as_complex_rows(compute({op, as_real_rows(a), as_real_rows(turned)}));
}

/// Multiplies `b`, in place, by the real and by the imaginary parts of `a`.
Tensor splitting_left_factor(std::string_view op, const Tensor& a, const Tensor& b) {
  const int64_t rows = a.size(-2);
  const Tensor both = as_complex_rows(compute({op, cat({real(a), imag(a)}, -2), as_real_rows(b)}));
  return narrow(both, -2, 0, rows) + kQuarterTurn(narrow(both, -2, rows, rows));
}

/// Leaves a factor that is much the larger where it is, whichever way it lies.
Tensor matrices_product(std::string_view op, const Tensor& a, const Tensor& b) {
  if (must_be_deterministic) return turning_right_factor(op, a, b);
  const auto flipped = [](const Tensor& matrices) { return transpose(matrices, -2, -1); };
  const bool keeps_right = b.numel() > 4 * a.numel();
  const bool keeps_left = a.numel() > 4 * b.numel();
  if (keeps_right && b.stride(-1) == 1) return splitting_left_factor(op, a, b);
  if (keeps_right) return contiguous(flipped(turning_right_factor(op, flipped(b), flipped(a))));
  if (keeps_left && a.stride(-1) != 1) {
    return contiguous(flipped(splitting_left_factor(op, flipped(b), flipped(a))));
  }
  return turning_right_factor(op, a, b);
}

Tensor as_matrices(const Tensor& factor, bool transposed, int64_t new_dim) {
  if (factor.dim() == 1) return unsqueeze(factor, new_dim);
  return transposed ? transpose(factor, -2, -1) : factor;
}

}  // namespace

Tensor complex_product(const Product& product) {
  Tensor result = matrices_product(product.op, as_matrices(product.a, product.transpose_a, 0),
                                   as_matrices(product.b, product.transpose_b, 1));
  if (product.a.dim() == 1) result = select(result, -2, 0);
  if (product.b.dim() == 1) result = select(result, -1, 0);
  // A factor of 0 leaves its term out, NaN included. So does a sum of no terms.
  if (!product.alpha.to_bool() || product.a.numel() == 0) {
    fill.in_place(result, 0);
  } else if (!product.alpha.equals(1)) {
    mul.in_place(result, product.alpha);
  }
  if (product.bias != nullptr && product.bias->defined() && product.beta.to_bool()) {
    add.in_place(result, product.beta.equals(1) ? *product.bias : *product.bias * product.beta);
  }
  return result.detached();
}

}  // namespace rushlight::ops
