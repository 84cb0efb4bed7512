#pragma once

// The whole interface of librushlight_llvm.so. compiler/llvm/compile.h documents the fields.

#include <cstddef>

extern "C" {

struct RushlightLlvmJob {
  const char* text;
  const char* triple;
  const char* processor;
  const char* features;
  const char* passes;
  const char* bitcode_path;
  int output;  ///< 0 for an object file, 1 for assembly, 2 for LLVM text after the passes.
  int effort;
};

/// The message when an allocation fails. It fits in a string that has allocated nothing.
inline constexpr char kRushlightLlvmOutOfMemory[] = "out of memory";

using RushlightLlvmSink = void (*)(void* context, const char* bytes, size_t size);

/// Gives `sink` the output and returns true, or gives it a message and returns false.
[[gnu::visibility("default")]] bool rushlight_llvm_compile(const RushlightLlvmJob* job,
                                                           RushlightLlvmSink sink, void* context);
}
