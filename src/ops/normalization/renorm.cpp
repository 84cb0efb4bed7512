#include "rushlight/ops/creation/copy.h"
#include "rushlight/ops/pointwise/arithmetic.h"
#include "rushlight/ops/reduction/statistics.h"

namespace rushlight::ops {
namespace {

const Pointwise kShrinkage{Unlisted(),
                           "renorm(Tensor norm, Scalar maxnorm) -> Tensor",
                           {.forward = [](Tile norm, Tile limit) {
                             return ir::where(norm > limit, limit / (norm + 1e-7), 1);
                           }}};

/// Scales down each slice along `dim` whose norm is above `limit`.
Tensor limit_norms(const Tensor& self, Scalar order, int64_t dim, Scalar limit) {
  if (self.dim() < 2) fail("renorm: expected at least 2 dimensions, but got {}", self.sizes());
  if (!(order.to_double() > 0 && limit.to_double() >= 0)) {
    fail("renorm: expected p > 0 and maxnorm >= 0, but got {} and {}", order, limit);
  }
  Shape others;
  for (int64_t other = 0; other < self.dim(); ++other) {
    if (other != wrap_dim(dim, self.dim())) others.push_back(other);
  }
  const Tensor norms = linalg_vector_norm(self, order, others, true, compute_type(self.dtype()));
  return contiguous(to_dtype(self * kShrinkage(norms, limit), self.dtype()));
}

const Op<decltype(limit_norms)> kRenorm{
    "renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor",
    {.composed = limit_norms, .forms = kAllForms}};

}  // namespace
}  // namespace rushlight::ops
