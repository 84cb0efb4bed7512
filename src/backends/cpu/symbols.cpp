#include "rushlight/backends/cpu/symbols.h"

#include <dlfcn.h>

#include <atomic>
#include <cmath>

#include "rushlight/base/error.h"
#include "rushlight/compiler/llvm/compile.h"

namespace rushlight::backends::cpu {
namespace {

struct MathSymbol {
  std::string_view name;  ///< Of the f64 form. The f32 form adds "f".
  double (*wide)(double);
  float (*narrow)(float);
};

// The first four stand in for instructions that plain x86-64 lacks, and the rest for SLEEF at the
// far ends of its range.
const MathSymbol kUnaryMath[] = {
    {"floor", floor, floorf}, {"ceil", ceil, ceilf},
    {"trunc", trunc, truncf}, {"roundeven", roundeven, roundevenf},
    {"sinh", sinh, sinhf},    {"cosh", cosh, coshf},
    {"asinh", asinh, asinhf}, {"acosh", acosh, acoshf},
    {"log1p", log1p, log1pf}, {"lgamma", lgamma, lgammaf},
};

template <class Function>
const void* address(Function* function) {
  return reinterpret_cast<const void*>(function);
}

const void* find_in_c_library(std::string_view name) {
  for (const MathSymbol& symbol : kUnaryMath) {
    if (name == symbol.name) return address(symbol.wide);
    if (name == std::string(symbol.name) + 'f') return address(symbol.narrow);
  }
  if (name == "fmod") return address<double(double, double)>(fmod);
  if (name == "fmodf") return address(fmodf);
  if (name == "fma") return address<double(double, double, double)>(fma);
  if (name == "fmaf") return address(fmaf);
  return nullptr;
}

void* sleef() {
  static std::atomic<void*> opened;
  if (opened.load() != nullptr) return opened;
  const std::string name = "libsleef.so.3";
  void* library = dlopen((compiler::llvm::library_folder() + name).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail<OSError>("cannot load SLEEF (Debian's libsleef3), which this kernel needs: {}", dlerror());
  }
  return opened = library;
}

}  // namespace

const void* find_symbol(std::string_view name) {
  const void* found = name.starts_with("Sleef_") ? dlsym(sleef(), std::string(name).c_str())
                                                 : find_in_c_library(name);
  if (found == nullptr) fail("a compiled kernel calls {}, which is not available", name);
  return found;
}

}  // namespace rushlight::backends::cpu
