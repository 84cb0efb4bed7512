#pragma once

#include <cstdint>
#include <string>

namespace rushlight::compiler::llvm {

struct Target {
  std::string triple;     ///< "x86_64-unknown-linux-gnu" or "nvptx64-nvidia-cuda"
  std::string processor;  ///< "x86-64-v3", "sm_90a"
  std::string features;   ///< "+avx512bf16", "+ptx80"
  /// What runs before code generation, separated by commas. There are: inline (functions marked
  /// alwaysinline), sroa, early-cse, instsimplify, simplifycfg, licm, dce and nvvm-reflect.
  std::string passes;
  /// If not empty, a bitcode file such as libdevice. Only the functions that the module calls are
  /// read from it; they become internal and alwaysinline.
  std::string bitcode_path;
  /// The code generator's optimisation level, 0 to 3.
  int effort = 2;
};

enum class Output : uint8_t {
  Object,
  Assembly,  ///< PTX, for NVPTX.
  Text,      ///< LLVM text after the passes.
};

/// Compiles a module of LLVM text, which needs no triple or data layout of its own. Only
/// llvm.fmuladd is contracted. The first call loads LLVM. Thread-safe; raises LLVM's errors.
std::string compile(const std::string& text, const Target& target, Output output);

/// The folder that holds librushlight.so, with a slash at its end.
std::string library_folder();

}  // namespace rushlight::compiler::llvm
