#pragma once

// How a compiled kernel is called.

#include "rushlight/ir/function.h"

namespace rushlight::compiler::cpu {

inline constexpr int64_t kScratchAlignment = 64;

/// What the programs of one launch share.
struct Launch {
  ir::Grid grid;
  /// A store that writes this much in all goes past the caches.
  int64_t bypass_bytes = INT64_MAX;
  ir::Fault fault;
  /// A long program calls this every few milliseconds, and returns at once if told to.
  bool (*should_stop)(Launch* launch) = [](Launch*) { return false; };
};

/// Runs one program. No other thread may use `scratch` meanwhile.
using Entry = void (*)(const ir::Slot* arguments, Launch* launch, void* scratch, int32_t x,
                       int32_t y, int32_t z);

inline constexpr std::string_view kEntryName = "kernel";

}  // namespace rushlight::compiler::cpu
