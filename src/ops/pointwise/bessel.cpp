// Modified Bessel functions of the first kind, of orders 0 and 1.

#include <array>
#include <numbers>

#include "rushlight/ops/pointwise/pointwise.h"

namespace rushlight::ops {
namespace {

/// Below this the power series is exact to float64 within kTerms, and above it the asymptotic one.
constexpr double kFar = 20;
constexpr int kTerms = 36;

/// The series that starts with 1, and whose k-th coefficient is `ratio(k)` times the one before.
Tile series(const Tile& x, FunctionRef<double(double)> ratio) {
  std::array<double, kTerms> coefficients{1};
  for (int k = 1; k < kTerms; ++k) coefficients[k] = coefficients[k - 1] * ratio(k);
  Tile total = ir::full({}, coefficients.back(), ir::f64);
  for (int k = kTerms - 2; k >= 0; --k) total = ir::fma(total, x, coefficients[k]);
  return total;
}

/// If `scaled`, the function times exp(-|x|).
Tile bessel(const Tile& narrow, int order, bool scaled) {
  const Tile x = narrow.to(ir::f64);
  const Tile size = ir::abs(x);
  Tile near = series(0.25 * x * x, [&](double k) { return 1 / (k * (k + order)); });
  Tile far = series(1 / size,
                    [&](double k) { return ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k); }) /
             ir::sqrt(2 * std::numbers::pi * size);
  if (order == 1) {
    near = 0.5 * x * near;
    far = ir::where(x < 0, -far, far);
  }
  const Tile result = scaled ? ir::where(size < kFar, near * ir::exp(-size), far)
                             : ir::where(size < kFar, near, far * ir::exp(size));
  return result.to(narrow.dtype());
}

template <int kOrder, bool kScaled>
Pointwise::Definition bessel_function(Forms forms = kHidden) {
  return {.forward = [](Tile x) { return bessel(x, kOrder, kScaled); },
          .promote = Promote::ToFloat,
          .forms = forms};
}

}  // namespace

const Pointwise i0{"i0(Tensor self) -> Tensor", bessel_function<0, false>(kAllForms)};
const Pointwise special_i0e{"special_i0e(Tensor self) -> Tensor", bessel_function<0, true>()};
const Pointwise special_i1{"special_i1(Tensor self) -> Tensor", bessel_function<1, false>()};
const Pointwise special_i1e{"special_i1e(Tensor self) -> Tensor", bessel_function<1, true>()};

}  // namespace rushlight::ops
