# Eigen is headers only, and one source file includes it.
rushlight_require_header(EIGEN_INCLUDE_DIR Eigen/Core libeigen3-dev PATH_SUFFIXES eigen3)
set_property(SOURCE src/ops/linalg/dense.cpp APPEND PROPERTY COMPILE_OPTIONS
             -isystem${EIGEN_INCLUDE_DIR})
