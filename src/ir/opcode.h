#pragma once

#include <cstdint>
#include <string_view>

namespace rushlight::ir {

/// What an instruction does. Elementwise operands all have the result's shape: broadcasting is
/// explicit. Integers wrap, and nothing traps. Each float operation rounds once, to nearest even;
/// on a type narrower than f32 it is done in f32 and rounded again. Complex types do not occur.
enum class Opcode : uint8_t {
  // Sources.
  Constant,     ///< Every element has the bits in attribute 0, zero-extended.
  ProgramId,    ///< i32 scalar; attribute 0 is the grid axis.
  NumPrograms,  ///< i32 scalar; attribute 0 is the grid axis.
  Arange,       ///< One-dimensional i32: 0, 1, 2, ...

  // Elementwise.
  Neg,
  Abs,
  Not,  ///< Bitwise; logical on i1.
  Sqrt,
  Floor,
  Ceil,
  Trunc,
  Round,  ///< Ties to even.
  Add,
  Sub,
  Mul,
  MulHi,  ///< The upper half of the integer product.
  Div,    ///< Integers round towards zero, and x / 0 is 0.
  Rem,    ///< Has the sign of the dividend. For integers, x % 0 is 0.
  Min,    ///< NaN if either operand is. Between +0 and -0 either may be chosen.
  Max,
  MinNum,  ///< NaN only if both operands are.
  MaxNum,
  And,
  Or,
  Xor,
  Shl,  ///< The count is read as unsigned; one past the width shifts every bit out.
  Shr,  ///< Arithmetic on signed types.
  Eq,
  Ne,  ///< True for NaN, unlike the other comparisons.
  Lt,
  Le,
  Gt,
  Ge,
  Fma,
  Select,  ///< (condition, if true, if false). May choose between pointers.
  /// Float to integer rounds towards zero and saturates, with NaN giving 0. Anything to i1 is
  /// `!= 0`. Anything to a narrow float goes through f32.
  Convert,
  Bitcast,     ///< Between types of one width. A pointer counts as 64 bits.
  Math,        ///< An external call; attribute 0 is a MathFunction. Accurate to a few ulp.
  Offset,      ///< (pointer, i32 or i64 count of elements)
  MultipleOf,  ///< The operand, promised to be a multiple of attribute 0 (of bytes, if a pointer).

  // Rearranging.
  Broadcast,  ///< From a scalar, or from a tile of the same rank along its dimensions of size 1.
  Reshape,    ///< Keeps row-major order. A scalar counts as one element.
  Permute,    ///< Dimension i of the result is dimension attributes[i] of the operand.
  Join,       ///< Two tiles become one with a new last dimension of size 2.
  Split,      ///< The inverse of Join.
  Gather,     ///< (source, i32 indices) along axis attribute 0. Indices are clamped to the source.

  /// (a [M, K], b [K, N], c [M, N]) gives a b + c in c's type, summed in any order. a and b share a
  /// type: f64 with c f64, i8 with c i32, or another float with c f32. Attribute 0 is a
  /// DotPrecision.
  Dot,
  /// Combines N tiles of one shape along axis attribute 0, which the results lack. The region takes
  /// 2N scalars (left values, then right values), yields N, and holds only elementwise code. It
  /// must be associative and commutative.
  Reduce,
  /// An inclusive Reduce of every prefix, or of every suffix if attribute 1 is set. The region need
  /// not be commutative: its left values are the ones met first.
  Scan,

  // Memory. A mask is an i1 tile; where it is false nothing is accessed. i1 is stored as a byte.
  Load,   ///< (pointers, mask, value where masked off)
  Store,  ///< (pointers, mask, values). Of elements with the same address, any one may win.
  /// (pointers, mask, values[, expected values]) gives the old values, and 0 where masked off.
  /// Attribute 0 is an AtomicKind. Ordering is acquire-release across the device, or relaxed if
  /// there is a second attribute.
  Atomic,
  /// (scalar base, scalar value for elements out of bounds, then i64 scalars: R sizes, R strides,
  /// R offsets) for a result of rank R >= 1. Element i is at base + sum((offset + i) * stride), and
  /// is accessed only if 0 <= offset + i < size in every dimension.
  BlockLoad,
  BlockStore,  ///< As BlockLoad, with the tile to store as operand 1.
  /// Loads after it see this program's stores before it. Without one, a load is sure to see an
  /// earlier store only when both are scalar or are the same position of the same address tile.
  Barrier,
  /// (i1 condition, up to three i64 values of its shape). Where the condition is false, reports a
  /// Fault and goes on. Attribute 0 is an ErrorKind; the text has one "{}" for each value.
  Assert,
  /// (any values) Writes a line for each element of each, with the program's place, the element's
  /// index and the text; one line if there are none. Attribute 0 says whether in hexadecimal.
  /// Backends do not take it: `passes::record_prints` turns it into stores.
  Print,
  /// (tiles of the results' shape) PTX, run on attribute 0 elements at a time; attribute 1 says
  /// that it has no effects. The text is a line of constraints, and then the assembly. Results come
  /// first among the registers, and elements narrower than 32 bits share one. Only CUDA takes it.
  InlineAsm,

  // Control flow. Conditions and bounds are scalars.
  /// (start, stop, step, initial values...). The region takes the counter and the carried values,
  /// and yields their next values; the results are the last ones. A negative step counts down, and
  /// a zero step runs nothing.
  For,
  /// (initial values...). Both regions take the carried values. The first yields whether to go on,
  /// and the second yields their next values.
  While,
  If,  ///< (condition). Two regions without arguments, either of which yields the results.
};

enum class DotPrecision : uint8_t {
  Exact,
  Tf32,  ///< f32 operands may be rounded to 10 bits of mantissa.
};

enum class AtomicKind : uint8_t { Add, Min, Max, And, Or, Xor, Exchange, CompareExchange };

/// Functions of floats, with the meaning of their namesakes in the C library.
enum class MathFunction : uint8_t {
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Rsqrt,
  Cbrt,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Lgamma,
  Pow,
  Atan2,
  Hypot,
};

inline constexpr int kOpcodeCount = static_cast<int>(Opcode::If) + 1;
inline constexpr int kMathFunctionCount = static_cast<int>(MathFunction::Hypot) + 1;

std::string_view name(Opcode opcode);
std::string_view name(MathFunction function);

constexpr int arity(MathFunction function) { return function >= MathFunction::Pow ? 2 : 1; }

constexpr bool is_elementwise(Opcode opcode) {
  return opcode >= Opcode::Neg && opcode <= Opcode::MultipleOf;
}
constexpr bool is_comparison(Opcode opcode) { return opcode >= Opcode::Eq && opcode <= Opcode::Ge; }
constexpr bool is_control_flow(Opcode opcode) { return opcode >= Opcode::For; }
/// Whether the results depend on the operands alone, and nothing else happens.
constexpr bool is_pure(Opcode opcode) { return opcode <= Opcode::Scan; }
constexpr bool is_load(Opcode opcode) {
  return opcode == Opcode::Load || opcode == Opcode::BlockLoad;
}

}  // namespace rushlight::ir
