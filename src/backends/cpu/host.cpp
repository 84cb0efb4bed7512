#include "rushlight/backends/cpu/host.h"

#include <cpuid.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "rushlight/base/environment.h"
#include "rushlight/base/thread_pool.h"

namespace rushlight::backends::cpu {
namespace {

using compiler::cpu::Level;

struct Registers {
  uint32_t eax = 0;
  uint32_t ebx = 0;
  uint32_t ecx = 0;
  uint32_t edx = 0;
};

/// All zero for a leaf that the processor lacks.
Registers cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  Registers result;
  __get_cpuid_count(leaf, subleaf, &result.eax, &result.ebx, &result.ecx, &result.edx);
  return result;
}

bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

/// Which registers the operating system saves.
uint32_t saved_state() {
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

std::string brand() {
  const std::array<Registers, 4> text = {cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004)};
  std::string name = reinterpret_cast<const char*>(text.data());
  name.erase(name.find_last_not_of(' ') + 1);
  name.erase(0, name.find_first_not_of(' '));
  return name.empty() ? "x86-64" : name;
}

int64_t system_value(int name, int64_t otherwise) {
  const int64_t value = sysconf(name);
  return value > 0 ? value : otherwise;
}

}  // namespace

Level host_level() {
  constexpr uint32_t kYmmState = 0x6;
  constexpr uint32_t kZmmState = 0xe6;
  const Registers extended = cpuid(7);
  const bool avx2 =
      has_all(cpuid(1).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_POPCNT) &&
      has_all(extended.ebx, bit_AVX2 | bit_BMI | bit_BMI2) &&
      has_all(cpuid(0x80000001).ecx, bit_LZCNT) && has_all(saved_state(), kYmmState);
  if (!avx2) return Level::Baseline;
  const bool avx512 = has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512CD |
                                                bit_AVX512DQ | bit_AVX512VL) &&
                      has_all(saved_state(), kZmmState);
  if (!avx512) return Level::Avx2;
  return has_all(cpuid(7, 1).eax, bit_AVX512BF16) ? Level::Avx512Bf16 : Level::Avx512;
}

Level chosen_level() {
  const std::optional<std::string> cap = environment("RUSHLIGHT_CPU");
  if (!cap) return host_level();
  std::string names;
  for (const compiler::cpu::Target& target : compiler::cpu::kTargets) {
    if (target.name == *cap) return std::min(target.level, host_level());
    names += format("{}{}", names.empty() ? "" : ", ", target.name);
  }
  fail<ValueError>("RUSHLIGHT_CPU is '{}', but must be one of: {}", *cap, names);
}

runtime::Chip describe_host(Level level) {
  const compiler::cpu::Target& target = compiler::cpu::target(level);
  return {.name = brand(),
          .architecture = std::string(target.name),
          .processors = available_cores(),
          .vector_bytes = target.vector_bytes,
          .vector_registers = target.vector_registers,
          .near_bytes = system_value(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
          .far_bytes = system_value(_SC_LEVEL2_CACHE_SIZE, 512 << 10),
          .memory_bytes = system_value(_SC_PHYS_PAGES, 0) * system_value(_SC_PAGESIZE, 0)};
}

}  // namespace rushlight::backends::cpu
