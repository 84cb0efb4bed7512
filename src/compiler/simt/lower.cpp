#include "rushlight/compiler/simt/lower.h"

#include <algorithm>
#include <unordered_set>

#include "rushlight/compiler/passes/expand_math.h"
#include "rushlight/compiler/passes/pipeline.h"
#include "rushlight/compiler/passes/rewriter.h"
#include "rushlight/compiler/simt/lowering.h"
#include "rushlight/ir/verifier.h"

namespace rushlight::compiler::simt {
namespace {

constexpr int32_t kMostStages = 8;

void check_sizes(const ir::Function& function) {
  for (const ir::Type& type : function.types) {
    if (!std::has_single_bit<uint64_t>(type.count())) {
      fail<ValueError>("kernel '{}' has a tile {}, but on a GPU each size must be a power of two",
                       function.name, type);
    }
  }
}

/// Converts the operands of the fp8 dots that fp8 tensor cores do not run to a type that holds all
/// their values. Gives nothing if there is no such dot.
std::optional<ir::Function> widen_fp8_dots(const ir::Function& function, const Target& target) {
  std::optional<Plan> plan;
  std::unordered_set<const ir::Instruction*> widened;
  ir::walk(function.body, [&](const ir::Instruction& dot) {
    if (dot.opcode != ir::Opcode::Dot) return;
    const DType element = function.type(dot.operands[0]).element;
    if (!is_float(element) || size_of(element) > 1) return;
    if (!plan) plan.emplace(function, target);
    if (plan->dot(dot).unit != DotPlan::Unit::Group) widened.insert(&dot);
  });
  if (widened.empty()) return std::nullopt;
  return passes::rewrite(
      function,
      [&](const ir::Instruction& dot, List<ir::Tile> operands) -> std::optional<ir::Tiles> {
        if (!widened.contains(&dot)) return std::nullopt;
        const DType wide =
            operands[0].dtype() == DType::Float8E8M0FNU ? DType::BFloat16 : DType::Float16;
        return ir::Tiles{ir::dot(operands[0].to(wide), operands[1].to(wide), operands[2])};
      });
}

}  // namespace

Program lower(const ir::Function& function, const Target& target) {
  ir::verify(function);
  check_sizes(function);
  ir::walk(function.body, [&](const ir::Instruction& instruction) {
    if (instruction.opcode == ir::Opcode::InlineAsm && !target.runs_ptx)
      ir::refuse(instruction, "the simulator");
  });
  const std::vector<DType> halves{DType::Float16, DType::BFloat16};
  const passes::Capabilities native{
      {passes::kExpandableMath.begin(), passes::kExpandableMath.end()}, halves, halves};
  ir::Function prepared = passes::prepare(function, native);
  if (auto wide = widen_fp8_dots(prepared, target))
    prepared = passes::prepare(std::move(*wide), native);

  // A shallower pipeline is better than none that fits.
  for (Ambition ambition{std::clamp(function.options.stages, 1, kMostStages)};;) {
    Program program = Lowering(prepared, target, ambition).run();
    if (program.shared_bytes <= target.shared_bytes) return program;
    if (ambition.stages == 1) {
      throw OutOfSharedMemory(function.name, program.shared_bytes, target.shared_bytes);
    }
    using enum Ambition::Stores;
    const Ambition::Stores tried = ambition.stores;
    ambition.stores = tried == Whole && program.feeder_warps > 0 ? InPieces : ByThreads;
    if (tried != ByThreads && program.feeder_warps > 0) continue;
    if (ambition.stages == 2 && std::exchange(ambition.prefetches_all, false)) continue;
    ambition = {ambition.stages - 1};
  }
}

}  // namespace rushlight::compiler::simt
