#include "rushlight/ops/linalg/dense.h"

#define EIGEN_MPL2_ONLY
#define EIGEN_NO_IO
#define EIGEN_NO_DEBUG
#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>

namespace rushlight::ops::dense {
namespace {

/// Every algorithm is instantiated for this one type, which keeps the build short.
using View = Eigen::Ref<Eigen::MatrixXd>;

View view_of(Matrix a) { return Eigen::Map<Eigen::MatrixXd>(a.data, a.rows, a.columns); }

}  // namespace

int64_t cholesky(Matrix a) {
  View factor = view_of(a);
  // The public class would not say where it failed.
  const int64_t failed = Eigen::internal::llt_inplace<double, Eigen::Lower>::blocked(factor);
  factor.triangularView<Eigen::StrictlyUpper>().setZero();
  for (int64_t i = 0; i < a.rows; ++i) {
    if (i == failed || std::isnan(factor(i, i))) return i + 1;
  }
  return 0;
}

void solve_triangular(Matrix a, Matrix b, bool upper) {
  const View triangle = view_of(a);
  View solution = view_of(b);
  if (upper) {
    triangle.triangularView<Eigen::Upper>().solveInPlace(solution);
  } else {
    triangle.triangularView<Eigen::Lower>().solveInPlace(solution);
  }
}

int64_t solve(Matrix a, Matrix b) {
  View factors = view_of(a);
  View solution = view_of(b);
  const Eigen::PartialPivLU<View> lu(factors);
  solution = lu.permutationP() * solution;
  factors.triangularView<Eigen::UnitLower>().solveInPlace(solution);
  solve_triangular(a, b, true);
  for (int64_t i = 0; i < a.rows; ++i) {
    if (factors(i, i) == 0) return i + 1;
  }
  return 0;
}

LogDeterminant log_determinant(Matrix a) {
  View factors = view_of(a);
  const Eigen::PartialPivLU<View> lu(factors);
  LogDeterminant result{static_cast<double>(lu.permutationP().determinant()), 0};
  for (int64_t i = 0; i < a.rows; ++i) {
    const double pivot = factors(i, i);
    result.sign = pivot == 0 ? 0 : result.sign * std::copysign(1, pivot);
    result.log_magnitude += std::log(std::abs(pivot));
  }
  return result;
}

void qr(Matrix a, Matrix q) {
  View factors = view_of(a);
  const Eigen::HouseholderQR<View> reflections(factors);
  View columns = view_of(q);
  columns.setIdentity();
  reflections.householderQ().applyThisOnTheLeft(columns);
  factors.triangularView<Eigen::StrictlyLower>().setZero();
}

bool symmetric_eigen(Matrix a, double* values) {
  View vectors = view_of(a);
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(vectors);
  if (solver.info() != Eigen::Success) return false;
  vectors = solver.eigenvectors();
  std::copy_n(solver.eigenvalues().data(), a.rows, values);
  return true;
}

}  // namespace rushlight::ops::dense
