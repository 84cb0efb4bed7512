#pragma once

#include <cstdint>
#include <string_view>

namespace rushlight::compiler::cpu {

/// An instruction set. Each has all that those before it have.
enum class Level : uint8_t { Baseline, Avx2, Avx512, Avx512Bf16 };

struct Target {
  Level level;
  std::string_view name;       ///< As RUSHLIGHT_CPU spells it.
  std::string_view processor;  ///< LLVM's name.
  std::string_view features;   ///< What LLVM adds to the processor.
  std::string_view sleef;      ///< The end of the names of SLEEF's functions.
  int64_t vector_bytes;
  int64_t vector_registers;
};

inline constexpr Target kTargets[] = {
    {Level::Baseline, "x86-64", "x86-64", "", "sse2", 16, 16},
    {Level::Avx2, "avx2", "x86-64-v3", "", "avx2", 32, 16},
    {Level::Avx512, "avx512", "x86-64-v4", "", "avx512f", 64, 32},
    {Level::Avx512Bf16, "avx512-bf16", "x86-64-v4", "+avx512bf16", "avx512f", 64, 32},
};

constexpr const Target& target(Level level) { return kTargets[static_cast<int>(level)]; }

}  // namespace rushlight::compiler::cpu
