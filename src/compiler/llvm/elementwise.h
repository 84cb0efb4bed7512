#pragma once

// The meaning that ir/opcode.h gives to elementwise opcodes, in LLVM instructions that neither
// trap nor yield poison. Operands are all scalars or all vectors of one length, in `register_type`.
//
// Narrow floats may only be selected, reinterpreted, and converted to or from f32; the passes see
// to that. Math is left to each target.

#include "rushlight/compiler/llvm/writer.h"
#include "rushlight/ir/function.h"

namespace rushlight::compiler::llvm {

/// Any elementwise instruction of `function` but Math.
Value elementwise(Writer& writer, const ir::Function& function, const ir::Instruction& instruction,
                  List<Value> operands);

/// Neg to Fma, on operands of type `dtype`. Rem on floats is `frem`, which NVPTX only approximates.
Value arithmetic(Writer& writer, ir::Opcode opcode, DType dtype, List<Value> operands);

/// Of the conversions with narrow floats, this does f16 and bf16 to and from f32. All but widening
/// bf16 need an instruction on the target.
Value convert(Writer& writer, const Value& value, DType from, DType to);

}  // namespace rushlight::compiler::llvm
