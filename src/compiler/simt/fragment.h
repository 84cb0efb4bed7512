#pragma once

// Tiles in registers and in shared memory, and the moves between them.

#include "rushlight/compiler/simt/synchronize.h"

namespace rushlight::compiler::simt {

/// One thread's part of a tile. The elements do not vary along an index bit that is neither in
/// `layout` nor in `registers`, so a broadcast takes no registers and no work.
struct Fragment {
  Layout layout;
  Bits registers = 0;
  std::vector<Value> values;  ///< In the order of their indices.

  Fragment() = default;
  /// The same value in every element and thread.
  explicit Fragment(Value uniform) : values{uniform} {}
  /// With values yet to be filled in.
  Fragment(const Layout& layout, Bits registers)
      : layout(layout), registers(registers), values(size_t{1} << std::popcount(registers)) {}
  Fragment(const Layout& layout, Bits registers, FunctionRef<Value(Bits index)> element);

  /// Ignores the bits of `index` that are not in `registers`.
  Value at(Bits index) const { return values[compress(index, registers)]; }
  Value& at(Bits index) { return values[compress(index, registers)]; }
  Bits varying() const { return layout.covered() | registers; }
  /// The elements at `origin` plus each of `offsets`.
  Values gather(Bits origin, List<Bits> offsets) const;
  void scatter(Bits origin, List<Bits> offsets, List<Value> elements);
  /// With each index bit renamed. None that varies may go to 0.
  Fragment mapped(const BitMap& map) const;
  /// The elements whose index agrees with `index` in the register bits `fixed`.
  Fragment sliced(Bits fixed, Bits index) const;
};

/// Every index that has no bits but `bits`, in rising order.
inline std::vector<Bits> indices(Bits bits) { return combinations(each_bit(bits)); }

/// Swizzles repeat after this many bytes, and a GroupMma applies them to the address itself.
inline constexpr int64_t kSwizzleBytes = 1024;

struct SharedTile {
  DType dtype;
  SharedLayout layout;
  Value base;
  /// The buffer to announce accesses to; -1 where they are ordered by other means.
  int64_t buffer = -1;
  /// If there is one, a u32 that every offset is xored with: where a slice of the tile starts.
  Value origin;

  SharedTile mapped(const BitMap& map) const;
};

/// A per-thread address, and a constant to add to it.
struct Address {
  Value value;
  int64_t offset;
};

class Mover {
 public:
  Mover(Emitter& emitter, bool loads_matrices, bool stores_matrices)
      : emit_(emitter), loads_matrices_(loads_matrices), stores_matrices_(stores_matrices) {}

  List<Buffer> buffers() const { return buffers_; }

  /// `fragment` in `layout`, less the bits that it does not vary along. Moves between registers if
  /// each thread has what it needs, and otherwise through shared memory.
  Fragment convert(const Fragment& fragment, const Layout& layout);
  /// Always goes through shared memory, and takes each element from the first thread that has it.
  Fragment exchange(const Fragment& fragment, const Layout& layout);

  /// A buffer for `copies` tiles, one after another.
  SharedTile allocate(DType dtype, const SharedLayout& layout, int64_t copies = 1);
  /// One of several tiles that are `stride` bytes apart. Accesses to it are not announced.
  SharedTile slot(SharedTile first, Value number, int64_t stride);
  void announce(Touch::Kind kind, const SharedTile& tile);
  /// Of the element at `index` plus the index that `layout` gives the thread.
  Address address(const SharedTile& tile, const Layout& layout, Bits index);
  void write(const SharedTile& tile, const Fragment& fragment);
  /// The elements at `origin` plus any of `registers`, whose first ones are best kept in one word.
  /// The read must have been announced.
  Fragment read(const SharedTile& tile, const Layout& layout, const BitList& registers,
                Bits origin = 0);

  /// Whether no thread before this one holds the same elements.
  Value owns(const Layout& layout) { return emit_.thread_lacks(layout.idle(emit_.thread_bits())); }

 private:
  Fragment narrow(Fragment fragment, const Layout& layout);

  Emitter& emit_;
  bool loads_matrices_;
  bool stores_matrices_;
  std::vector<Buffer> buffers_;
};

}  // namespace rushlight::compiler::simt
