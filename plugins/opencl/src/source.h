#pragma once

#include <rushlight/backend.h>

#include <string>

namespace opencl {

inline constexpr char kEntry[] = "entry";

/// OpenCL C for a kernel of the form RUSHLIGHT_THREADS, with a warp size of 1. Its function is
/// named kEntry, and takes a ulong for each parameter.
std::string to_source(const RushlightKernel& kernel);

}  // namespace opencl
