#pragma once

// The per-thread program: what each thread of a block runs. It is SSA over scalars, with structured
// control flow that all the threads of a warp follow together.

#include <string>
#include <vector>

#include "rushlight/compiler/simt/tensor_map.h"

namespace rushlight::compiler::simt {

using ir::Value;
using ir::Values;

inline constexpr int kLaneBits = 5;
inline constexpr int kWarpSize = 1 << kLaneBits;
/// The warps that run a GroupMma together.
inline constexpr int kGroupWarps = 4;
inline constexpr int64_t kVectorBytes = 16;

/// A global address is an i64 and a shared address a u32. Attribute 0 of a load or store is added
/// to its address. Memory moves in "words": one u8, one u16, or 1, 2 or 4 u32, aligned to their
/// total size.
enum class Op : uint8_t {
  /// Instruction::opcode on scalars: Constant, ProgramId, NumPrograms or an elementwise opcode
  /// other than Bitcast, Offset and MultipleOf.
  Scalar,
  ThreadId,    ///< u32
  WarpId,      ///< u32. A chip may keep what derives from it in registers that the lanes share.
  SharedBase,  ///< The address of the byte of shared memory that attribute 0 counts.
  Pack,        ///< The bits of the operands side by side, the first one lowest.
  Extract,     ///< Field number attribute 0 of the operand's bits, as wide as the result.
  Shuffle,     ///< The u32 operand of the lane whose number is this lane's xor attribute 0.
  /// A warp's `mma.sync` of shape m16n8, over 32 bytes of k: (4 u32 of A, 2 u32 of B, 4 of C) gives
  /// 4 of D. Attribute 0 is the DType of A and B, where f32 stands for tf32.
  Mma,

  LoadGlobal,  ///< (address, condition, the words to give otherwise)
  LoadShared,  ///< (address)
  /// A warp's `ldmatrix`: (address) gives one u32 of each of 1, 2 or 4 matrices of 8 by 8 16-bit
  /// elements, whose rows are at the addresses of 8 lanes each. Attribute 1 transposes them.
  LoadMatrix,
  StoreGlobal,  ///< (address, condition, words)
  StoreShared,  ///< (address, condition, words)
  StoreMatrix,  ///< (address, words): the inverse of LoadMatrix.
  /// (address, condition, value[, expected value]) gives the old value, or 0. Attribute 0 is an
  /// ir::AtomicKind. It orders no other access.
  Atomic,
  /// (shared address, global address, count) starts to fill as many shared bytes as attribute 1
  /// says, with `count` global bytes and then zeros. The count is a u32, or an i1 for all or none.
  /// Attribute 0 moves the shared address.
  CopyAsync,
  CommitCopies,  ///< Makes a batch of this thread's copies since the last one.
  WaitCopies,    ///< Waits until at most attribute 0 of this thread's batches are unfinished.

  // A warp does each of these once, with operands that its lanes agree on. A phase barrier is 8
  // bytes of shared memory. Its phase ends once enough warps have arrived, and the bytes that they
  // announced have been copied.
  InitPhases,  ///< (barrier) Attribute 0 arrivals make a phase.
  Arrive,      ///< (barrier, condition) Announces attribute 0 bytes; with none, in both blocks of a
               ///< pair.
  WaitPhase,   ///< (barrier, u32 parity) Waits while the open phase has that parity.
  /// (shared address, whether any of the box is in the array, the array's address, the i32 place of
  /// the box along and across its rows, barrier) starts to copy a box of tensor map attribute 1,
  /// with zeros for what is outside the array. With attribute 2 it goes to both blocks of a pair.
  LoadBox,
  StoreBox,     ///< The other way, with no barrier.
  CommitBoxes,  ///< Makes a batch of the warp's stores since the last one.
  /// Waits until all but attribute 0 batches have been read or, with attribute 1, written too.
  WaitBoxes,
  /// Of each thread of a group of warps, to attribute 0. Attribute 1 says that this is more.
  SetRegisters,

  /// Starts a batch of `wgmma` of shape m64nN, over 32 bytes of k in each step: (N / 2 of C, then
  /// for each step the descriptor or 4 u32 of A and the descriptor of B) gives N / 2 of D.
  GroupMma,
  /// Waits until at most attribute 0 of the batches are unfinished, and gives back its operands.
  /// Results of a GroupMma must pass through it before anything but a GroupMma reads them.
  WaitGroupMma,
  /// Program::assembly number attribute 0, on unsigned integers. Attribute 1 says that it has no
  /// effects.
  Assembly,
  Fence,    ///< Attribute 0 is a FenceKind.
  Barrier,  ///< With an attribute, it includes the feeder's warps and any paired block.
  Touch,    ///< Announces an access to `synchronize`, which removes it.

  For,  ///< These three are as in the tile IR.
  While,
  If,
};

enum class FenceKind : uint8_t {
  Device,  ///< Acquire and release, across the device.
  /// Puts this thread's accesses to shared memory before later ones of a GroupMma or the copy
  /// engine.
  Async,
};

struct Instruction;

struct Region {
  Values arguments;
  std::vector<Instruction> body;
  Values yields;
};

struct Instruction {
  Op op = Op::Scalar;
  ir::Opcode opcode = ir::Opcode::Constant;
  Values results;
  Values operands;
  SmallVector<int64_t, 2> attributes;
  std::vector<Region> regions;

  Value result() const { return results[0]; }
  bool is_loop() const { return op == Op::For || op == Op::While; }
};

/// The attributes of a GroupMma, by name.
struct GroupMma {
  DType element;
  bool a_in_registers;
  bool a_transposed;  ///< Whether m, rather than k, is contiguous in shared memory.
  bool b_transposed;  ///< Whether n is.
  bool from_zero;     ///< Whether C is all zeros.

  static GroupMma of(const Instruction& instruction);
  SmallVector<int64_t, 5> attributes() const;
  size_t operands_per_step() const { return a_in_registers ? 5 : 2; }
};

/// A program with assertions has these parameters after the kernel's own.
struct FaultParameters {
  ir::Slot claim;   ///< The address of a u32 that is 0 until an assertion fails.
  ir::Slot record;  ///< The address of the ir::Fault that the first failure fills.
  ir::Slot first;   ///< Added to the number of the assertion.
};

struct Program {
  std::string name;
  int32_t warps = 1;
  int32_t feeder_warps = 0;  ///< They come after the others. See feed_plan.h.
  /// If not 0, so many blocks must fit in the registers of a multiprocessor.
  int32_t resident = 0;
  /// Whether blocks run in pairs along x, whose size must be even. See pairing.h.
  bool paired = false;
  /// Whether one block keeps a multiprocessor's arithmetic busy, so that two there take twice as
  /// long.
  bool saturates = false;
  int64_t shared_bytes = 0;
  std::vector<TensorMap> tensor_maps;
  Region body;  ///< Its arguments are the parameters. A pointer is an i64.
  std::vector<DType> types;
  std::vector<ir::Assertion> assertions;
  std::vector<std::string> assembly;  ///< The texts of the kernel's InlineAsm instructions.

  DType type(Value value) const { return types[value.id]; }
  int32_t threads() const { return warps * kWarpSize; }
  int32_t all_threads() const { return (warps + feeder_warps) * kWarpSize; }
  /// The total size of `words`.
  int64_t bytes(List<Value> words) const;
};

/// Whether all that an instruction does is give its results.
constexpr bool is_removable(Op op) { return op <= Op::LoadMatrix; }

/// Visits every instruction in text order, each before those in its regions.
void walk(const Region& region, FunctionRef<void(const Instruction&)> visit);

/// A listing for people to read.
std::string to_string(const Program& program);

}  // namespace rushlight::compiler::simt
