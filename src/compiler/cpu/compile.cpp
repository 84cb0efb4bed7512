#include "rushlight/compiler/cpu/compile.h"

#include "rushlight/base/environment.h"
#include "rushlight/compiler/cpu/arithmetic.h"
#include "rushlight/compiler/cpu/hoist.h"
#include "rushlight/compiler/cpu/orient.h"
#include "rushlight/compiler/llvm/compile.h"
#include "rushlight/ir/printer.h"

namespace rushlight::compiler::cpu {
namespace {

/// Several of LLVM's optimisations take quadratic time, so a kernel with more instructions than
/// this goes without them.
constexpr int64_t kMostOptimisedInstructions = 8192;

llvm::Target machine_for(const Target& target, const Lowered& lowered) {
  return {.triple = std::string(target.triple()),
          .processor = std::string(target.processor),
          .features = std::string(target.features),
          .passes = std::string(kLlvmPasses),
          .effort = lowered.instructions > kMostOptimisedInstructions ? 0 : 2};
}

}  // namespace

Lowered translate(const ir::Function& function, const Target& target) {
  const ir::Function prepared =
      hoist_transposes(orient_accesses(passes::prepare(function, capabilities(target))));
  if (debugging(Debug::Code)) debug_print(ir::print(prepared));
  return lower(prepared, target);
}

std::string compile(const ir::Function& function, const Target& target) {
  const Lowered lowered = translate(function, target);
  const llvm::Target machine = machine_for(target, lowered);
  if (debugging(Debug::Code)) {
    debug_print(lowered.text);
    debug_print(llvm::compile(lowered.text, machine, llvm::Output::Assembly));
  }
  const std::string header(reinterpret_cast<const char*>(&lowered.scratch_bytes), sizeof(int64_t));
  return header + llvm::compile(lowered.text, machine, llvm::Output::Object);
}

std::string assembly(const ir::Function& function, const Target& target) {
  const Lowered lowered = translate(function, target);
  return llvm::compile(lowered.text, machine_for(target, lowered), llvm::Output::Assembly);
}

std::string llvm_text(const ir::Function& function, const Target& target) {
  const Lowered lowered = translate(function, target);
  return llvm::compile(lowered.text, machine_for(target, lowered), llvm::Output::Text);
}

}  // namespace rushlight::compiler::cpu
