#pragma once

// Elementwise code on scalars (0 lanes) or vectors.

#include "rushlight/compiler/cpu/code.h"
#include "rushlight/compiler/passes/pipeline.h"

namespace rushlight::compiler::cpu {

/// What the passes may leave for `evaluate` to do.
passes::Capabilities capabilities(const Target& target);

/// A Constant or an elementwise instruction.
Value evaluate(Code& code, const ir::Function& function, const ir::Instruction& instruction,
               List<Value> operands, int64_t lanes);

/// The yields of a region of such instructions. `outer` gives the scalars from outside it.
Values evaluate(Code& code, const ir::Function& function, const ir::Region& region,
                List<Value> arguments, FunctionRef<Value(ir::Value)> outer);

/// Whether `dtype` becomes the type in which a dot sums it in an instruction or two.
bool widens_cheaply(const Target& target, DType dtype);

/// Unlike `llvm::convert`, takes any narrow float to or from f32.
Value convert(Code& code, const Value& value, DType from, DType to);

}  // namespace rushlight::compiler::cpu
