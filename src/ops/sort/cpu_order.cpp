// One thread orders one line. For a long line it keeps a list of candidates, and once it knows k of
// them it skips every block that holds nothing better.

#include <algorithm>

#include "rushlight/ops/own_steps.h"
#include "rushlight/ops/sort/order.h"

namespace rushlight::ops {
namespace {

using ir::i64;
using ir::Var;

constexpr int64_t kBlock = 64;
/// In a line this short, each element is compared with all the others, a vector at a time.
constexpr int64_t kLongestCounted = 256;
constexpr int64_t kCountedBlock = 32;
/// Up to this many results are kept in order as they arrive.
constexpr int64_t kLongestInsertion = 32;
constexpr int64_t kFewestCandidates = 256;
constexpr int64_t kNarrowDigit = 8;
constexpr int64_t kWideDigit = 11;
/// A list this long repays the larger table of a wide digit.
constexpr int64_t kLongList = 4096;
/// How many elements make it worth waking another CPU thread.
constexpr int64_t kGrain = 8192;

enum class Method : uint8_t { Counting, Insertion, Radix };

/// Keys, and the columns that they came from.
struct Entries {
  void put(const Tile& at, const Tile& key, const Tile& column) const {
    ir::store(keys + at, key);
    ir::store(columns + at, column);
  }
  Tile key(const Tile& at) const { return ir::load(keys + at); }
  Tile column(const Tile& at) const { return ir::load(columns + at); }
  Entries from(const Tile& start) const { return {keys + start, columns + start}; }

  Tile keys;
  Tile columns;
};

/// One program's memory.
struct Workspace {
  Entries entries;  ///< Two lists of `capacity`, between which a radix sort moves.
  Tile capacity;
  Array block;  ///< The keys of one block.
  Tile tally;   ///< A count for each value of a digit.
};

/// Calls `offer(key, column)` for the elements of one block, unless none has a key below `bar`.
void offer_block(const Array& line, const Tile& start, const Workspace& space, bool descending,
                 const Tile& has_bar, const Tile& bar,
                 FunctionRef<void(const Tile&, const Tile&)> offer) {
  const Tile keys = sort_key(line.load({start}, {kBlock}), descending);
  ir::when(~has_bar | (ir::min(keys) < bar), [&] {
    space.block.store({0}, keys);
    ir::barrier();
    for (const Tile i : ir::steps(ir::minimum(line.size(0) - start, kBlock))) {
      offer(ir::load(space.block.base + i), start + i);
    }
    ir::barrier();
  });
}

Entries order_by_counting(const Array& line, const Workspace& space, bool descending) {
  const Tile length = line.size(0);
  const Array keys{space.entries.keys, {space.capacity}, space.block.strides};
  const Array ranks{space.tally, space.block.sizes, space.block.strides};
  keys.limited(0, length).store({0}, sort_key(line.load({0}, {kLongestCounted}), descending));
  ir::barrier();
  for (const Tile start : ir::steps(length, kCountedBlock)) {
    const Tile own =
        Array{keys[start].base, space.block.sizes, keys.strides}.load({0}, {kCountedBlock});
    Var rank = ir::zeros({kCountedBlock}, ir::i32);
    for (const Tile column : ir::steps(length)) {
      const Tile other = space.entries.key(column);
      const Tile earlier = (column - start).to(ir::i32) < ir::arange(kCountedBlock);
      rank += ((other < own) | ((other == own) & earlier)).to(ir::i32);
    }
    ranks.store({0}, rank);
    ir::barrier();
    for (const Tile i : ir::steps(ir::minimum(length - start, kCountedBlock))) {
      ir::store(space.entries.columns + ir::load(ranks[i].base), start + i);
    }
    ir::barrier();
  }
  return space.entries;
}

Entries order_by_insertion(const Array& line, const Tile& k, const Workspace& space,
                           bool descending) {
  const Entries& list = space.entries;
  Var count = ir::zeros({}, i64);
  Var bar = ir::zeros({}, list.keys.dtype());
  const auto insert = [&](const Tile& key, const Tile& column) {
    ir::when((count < k) | (key < bar), [&] {
      count = ir::minimum(count + 1, k);
      Var at = count - 1;
      ir::repeat_while([&] { return ir::load(list.keys + (at - 1), at > 0) > key; },
                       [&] {
                         list.put(at, list.key(at - 1), list.column(at - 1));
                         at -= 1;
                       });
      list.put(at, key, column);
      bar = list.key(count - 1);
    });
  };
  for (const Tile start : ir::steps(line.size(0), kBlock)) {
    offer_block(line, start, space, descending, count == k, Tile(bar), insert);
  }
  return list;
}

/// Moves the entries to `to`, in a stable order of one digit.
void distribute(const Entries& to, const Entries& from, const Tile& count, const Tile& tally,
                const Tile& shift, const Tile& mask) {
  const auto counter = [&](const Tile& key) { return tally + ((key >> shift) & mask); };
  const Tile digits = mask.to(i64) + 1;
  for (const Tile digit : ir::steps(digits)) ir::store(tally + digit, 0);
  for (const Tile i : ir::steps(count)) {
    const Tile slot = counter(from.key(i));
    ir::store(slot, ir::load(slot) + 1);
  }
  Var before = ir::zeros({}, tally.dtype());
  for (const Tile digit : ir::steps(digits)) {
    const Tile own = ir::load(tally + digit);
    ir::store(tally + digit, before);
    before += own;
  }
  for (const Tile i : ir::steps(count)) {
    const Tile key = from.key(i);
    const Tile at = ir::load(counter(key));
    ir::store(counter(key), at + 1);
    to.put(at, key, from.column(i));
  }
}

/// Sorts the list that starts at `start`, and updates that to where the list ends up.
void radix_sort(const Workspace& space, Var& start, const Tile& count) {
  const DType type = space.entries.keys.dtype();
  const Tile first = space.entries.key(start);
  Var varying = ir::zeros({}, type);
  for (const Tile i : ir::steps(count)) varying = varying | (space.entries.key(start + i) ^ first);
  const Tile width = ir::where(count >= kLongList, kWideDigit, kNarrowDigit);
  const Tile mask = ((1 << width) - 1).to(type);
  for (const Tile bit : ir::steps(8 * size_of(type), width)) {
    const Tile shift = bit.to(type);
    ir::when(((varying >> shift) & mask) != 0, [&] {
      const Tile other = space.capacity - start;
      distribute(space.entries.from(other), space.entries.from(start), count, space.tally, shift,
                 mask);
      start = other;
    });
  }
}

Entries order_by_radix(const Array& line, const Tile& k, const Workspace& space, bool descending) {
  Var read = ir::zeros({}, i64);
  Var start = ir::zeros({}, i64);
  Var count = ir::zeros({}, i64);
  Var has_bar = ir::zeros({}, ir::i1);
  Var bar = ir::zeros({}, space.entries.keys.dtype());
  const auto append = [&](const Tile& key, const Tile& column) {
    space.entries.put(start + count, key, column);
    count += (~has_bar | (key < bar)).to(i64);
  };
  ir::repeat_while([&] { return read < line.size(0); },
                   [&] {
                     ir::repeat_while(
                         [&] { return (read < line.size(0)) & (count + kBlock <= space.capacity); },
                         [&] {
                           offer_block(line, Tile(read), space, descending, Tile(has_bar),
                                       Tile(bar), append);
                           read += kBlock;
                         });
                     radix_sort(space, start, Tile(count));
                     count = k;
                     has_bar = true;
                     bar = space.entries.key(start + k - 1);
                   });
  return space.entries.from(start);
}

Entries order_line(const Array& line, const Tile& k, const Workspace& space, bool descending,
                   Method method) {
  if (method == Method::Counting) return order_by_counting(line, space, descending);
  return (method == Method::Insertion ? order_by_insertion : order_by_radix)(line, k, space,
                                                                             descending);
}

void order_lines(Array places, Array lines, Array keys, Array columns, Tile capacity, Tile share,
                 bool descending, Method method) {
  const Tile program = ir::program_id(0);
  const Entries entries{keys[program].base, columns[program].base};
  const Entries rest = entries.from(2 * capacity);
  const Workspace space{entries,
                        capacity,
                        {rest.keys, {ir::full({}, kBlock, i64)}, {ir::full({}, 1, i64)}},
                        rest.columns};
  const Tile k = places.size(1);
  for (const Tile row : own_steps(share, lines.size(0))) {
    const Entries best = order_line(lines[row], k, space, descending, method);
    for (const Tile i : ir::steps(k)) ir::store(places[row][i].base, best.column(i));
  }
}

const Kernel kOrderLines{"sort", order_lines};

Method method_for(int64_t length, int64_t k) {
  if (length <= kLongestCounted && length <= 8 * k) return Method::Counting;
  return k <= kLongestInsertion ? Method::Insertion : Method::Radix;
}

}  // namespace

void order_on_cpu(const Tensor& places, const Strided& lines, bool descending) {
  const int64_t rows = lines.sizes[0];
  const int64_t length = lines.sizes[1];
  const int64_t k = places.size(1);
  const Method method = method_for(length, k);
  const int64_t capacity = std::min(length, std::max(4 * k, kFewestCandidates)) + kBlock;
  const int64_t share =
      ceil_div(rows, std::clamp<int64_t>(rows * length / kGrain, 1, parallelism(places.device())));
  const int64_t programs = ceil_div(rows, share);
  const DType column_type = length < int64_t{1} << 31 ? ir::i32 : i64;
  // The spare block keeps threads out of each other's cache lines.
  const Tensor keys =
      Tensor::empty({programs, 2 * capacity + 2 * kBlock}, key_type(lines.dtype), places.device());
  const Tensor columns =
      Tensor::empty({programs, 2 * capacity + (1 << kWideDigit)}, column_type, places.device());
  kOrderLines.launch({programs}, places, lines, keys, columns, capacity, share, descending, method);
}

}  // namespace rushlight::ops
