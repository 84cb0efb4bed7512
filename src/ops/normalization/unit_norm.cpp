// Ops that divide vectors by their length.

#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/pointwise/selection.h"
#include "rushlight/ops/reduction/statistics.h"
#include "rushlight/ops/reduction/sum.h"
#include "rushlight/ops/view/view.h"

namespace rushlight::ops {
namespace {

Tensor widened(const Tensor& tensor) { return to_dtype(tensor, compute_type(tensor.dtype())); }

/// A `dim` of -1 keeps no dimension.
Tensor norm_of_slices(const Tensor& v, int64_t power, int64_t dim) {
  if (dim == -1) return linalg_vector_norm(v, power);
  const int64_t kept = wrap_dim(dim, v.dim());
  Shape others;
  for (int64_t other = 0; other < v.dim(); ++other) {
    if (other != kept) others.push_back(other);
  }
  if (others.empty()) return linalg_vector_norm(unsqueeze(v, -1), power, {-1});
  return linalg_vector_norm(v, power, others, true);
}

Tensor rescale_weight(const Tensor& v, const Tensor& g, int64_t dim) {
  return to_dtype(v * (g / norm_of_slices(widened(v), 2, dim)), v.dtype());
}

Tensor cosine(const Tensor& x, const Tensor& y, int64_t dim, double eps) {
  const DType dtype = promote_types(x.dtype(), y.dtype());
  if (!is_float(dtype) || eps < 0) {
    fail("cosine_similarity: expected floats and an eps of 0 or more, but got {} and {}", dtype,
         eps);
  }
  const Shape sizes = broadcast_shapes(x.sizes(), y.sizes());
  const auto unit = [&](const Tensor& vectors) {
    const Tensor wide = expand(to_dtype(vectors, compute_type(dtype)), sizes);
    return wide / clamp_min(linalg_vector_norm(wide, 2, {dim}, true), eps);
  };
  return to_dtype(sum(unit(x) * unit(y), {dim}), dtype);
}

}  // namespace

const Op<decltype(norm_of_slices)> norm_except_dim{
    "norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor",
    {.composed = norm_of_slices, .forms = kFunction}};

const Op<decltype(rescale_weight)> weight_norm{
    "_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor",
    {.composed = rescale_weight, .forms = kFunction}};

const Op<decltype(cosine)> cosine_similarity{
    "cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
    {.composed = cosine, .forms = kFunction}};

}  // namespace rushlight::ops
