#pragma once

#include "rushlight/ir/function.h"

namespace rushlight::passes {

/// Does all arithmetic, comparisons and Math on f16, bf16 and fp8 in f32.
///
///   c: bf16 = add a, b
/// becomes
///   c: bf16 = convert (add (convert a), (convert b))
///
/// Afterwards the only elementwise instructions on narrow floats are Select, Bitcast, and Convert
/// to or from f32. Dots, atomics and memory keep their types. Results do not change.
[[nodiscard]] ir::Function widen_narrow_floats(const ir::Function& function);

}  // namespace rushlight::passes
