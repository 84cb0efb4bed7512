#pragma once

// Factorisations of one float64 matrix in host memory. Only dense.cpp sees Eigen, whose headers are
// slow to compile.

#include <cstdint>

namespace rushlight::ops::dense {

/// Column-major, without gaps.
struct Matrix {
  double* data;
  int64_t rows;
  int64_t columns;
};

/// Replaces a symmetric `a`, of which the lower triangle is read, by its lower factor. Returns 0,
/// or the order of the first leading minor that is not positive definite.
int64_t cholesky(Matrix a);

/// Replaces `b` by the solution of a x = b. Only one triangle of `a` is read.
void solve_triangular(Matrix a, Matrix b, bool upper);

/// Replaces `b` by the solution of a x = b, and destroys `a`. Returns 0, or the place of the first
/// zero pivot, counted from 1.
int64_t solve(Matrix a, Matrix b);

struct LogDeterminant {
  double sign;
  double log_magnitude;
};

/// Destroys `a`.
LogDeterminant log_determinant(Matrix a);

/// Replaces `a` by R, and fills `q` with as many columns of Q as it has. Signs are as LAPACK's.
void qr(Matrix a, Matrix q);

/// Replaces a symmetric `a`, of which the lower triangle is read, by its eigenvectors. The values
/// come in rising order. Returns whether the iteration converged.
bool symmetric_eigen(Matrix a, double* values);

}  // namespace rushlight::ops::dense
