#include "rushlight/compiler/passes/widen_narrow_floats.h"

#include "rushlight/compiler/passes/rewriter.h"

namespace rushlight::passes {
namespace {

using namespace ir;

bool computes(Opcode opcode) {
  return (opcode >= Opcode::Neg && opcode <= Opcode::Fma) || opcode == Opcode::Math;
}

}  // namespace

ir::Function widen_narrow_floats(const ir::Function& function) {
  return rewrite(function, [&](const Instruction& op, List<Tile> operands) -> std::optional<Tiles> {
    if (op.opcode != Opcode::Convert && !computes(op.opcode)) return std::nullopt;
    const Type& result = function.type(op.result());
    if (!is_narrow_float(operands[0].dtype()) && !is_narrow_float(result.element))
      return std::nullopt;
    if (op.opcode == Opcode::Convert) return Tiles{operands[0].to(f32).to(result.element)};
    Tiles wide;
    for (const Tile& operand : operands) wide.push_back(operand.to(f32));
    const Type computed = result.with_element(compute_type(result.element));
    return Tiles{emit(op.opcode, computed, wide, op.attributes).to(result.element)};
  });
}

}  // namespace rushlight::passes
