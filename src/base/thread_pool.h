#pragma once

#include <cstdint>

#include "rushlight/base/cores.h"
#include "rushlight/base/function_ref.h"

namespace rushlight {

/// How many threads share parallel work, the caller included. It starts as RUSHLIGHT_NUM_THREADS,
/// or else OMP_NUM_THREADS, or else `available_cores()`.
int64_t thread_count();
/// Raises unless `count` is positive. More than 1024 counts as 1024.
void set_thread_count(int64_t count);

/// Calls `body(begin, end)` on disjoint ranges that cover [0, count), and returns when all are
/// done. The caller takes part, and does everything itself while the pool serves another caller.
/// Each thread starts on its own share, so a repeated job finds its data in the same caches. The
/// first exception from `body` is rethrown. While the caller only waits for the others, it calls
/// `waiting` now and then, which must not throw.
void parallel_for(
    int64_t count, FunctionRef<void(int64_t begin, int64_t end)> body,
    FunctionRef<void()> waiting = [] {});

}  // namespace rushlight
