// Hands out the slots of a paged cache, and records them. Slot s is place s % page size of page
// s / page size.

#include <algorithm>

#include "rushlight/ops/own_steps.h"
#include "rushlight/serving/bookkeeping.h"

namespace rushlight::serving {
namespace {

constexpr int64_t kLongest = 1 << 30;

/// A GPU gives each sequence its own programs, which share out its tokens along y. One CPU thread
/// goes through all sequences in turn.
struct Split {
  Split(const Checks& checks, int64_t batch, int64_t tokens) {
    if (checks.simt()) {
      block = 256;
      grid.x = std::max<int64_t>(batch, 1);
      grid.y = std::clamp<int64_t>(tokens / (grid.x * 4 * block), 1, 64);
    } else {
      share = batch;
    }
  }

  ir::Grid grid{1};
  int64_t share = 1;
  int64_t block = 16;
};

ir::Loop own_blocks(const Tile& tokens, int64_t block) {
  return ir::steps(ir::program_id(1) * block, tokens, ir::num_programs(1) * block);
}

/// Some positions of a sequence. If they are not `sound`, there are none.
struct Span {
  /// Without `starts`, the one position before the end.
  Span(const Array& starts, const Array& ends, const Tile& sequences, const ir::Operand& live)
      : end(ir::load(ends.pointers({sequences}), live).to(i64)),
        start(is_given(starts) ? ir::load(starts.pointers({sequences}), live).to(i64) : end - 1),
        sound((start >= 0) & (start <= end) & (end < kLongest)),
        count(ir::where(sound, end - start, 0)) {}

  Tile end;
  Tile start;
  Tile sound;
  Tile count;
};

void allocate(const Array& slots, const Array& taken, const Array& starts, const Array& ends,
              const Array& last_slots, const Array& free_pages, const Tile& page_size,
              const Tile& share, int64_t block) {
  // Exact below 2^51, and unlike a division of integers it runs on a CPU's vectors.
  const auto page_of = [inverse = 1 / page_size.to(ir::f64)](const Tile& position) {
    return ((position.to(ir::f64) + 0.5) * inverse).to(i64);
  };
  const auto pages_for = [&](const Tile& length) { return page_of(length + (page_size - 1)); };
  const auto new_pages = [&](const Span& span) {
    return ir::where(span.sound, pages_for(span.end) - pages_for(span.start), 0);
  };
  const Tile earlier = ir::program_id(0) * share;
  Var filled = sum_before(earlier, [&](const Tile& sequences, const Tile& live) {
    return Span(starts, ends, sequences, live).count;
  });
  Var used = sum_before(earlier, [&](const Tile& sequences, const Tile& live) {
    return new_pages(Span(starts, ends, sequences, live));
  });
  const Tile most_pages = ir::highest({}, slots.dtype()).to(i64) / page_size;

  for (const Tile sequence : ops::own_steps(share, ends.size(0))) {
    const Span span(starts, ends, sequence, true);
    ir::check(span.sound, IndexError, "allocate_slots: a sequence cannot grow from {} to {} tokens",
              {span.start, span.end});
    const Tile fits = filled + span.count <= slots.size(0);
    ir::check(fits, IndexError, "allocate_slots: 'slots' has room for only {} tokens",
              {slots.size(0)});
    const Tile enough = used + new_pages(span) <= free_pages.size(0);
    ir::check(enough, IndexError, "allocate_slots: there are only {} free pages",
              {free_pages.size(0)});
    const Tile old_pages = pages_for(span.start);
    const Tile open = (span.count > 0) & (span.start < old_pages * page_size);
    const Tile last = index_at(last_slots, sequence);
    const Tile known = checked_index(last, (most_pages - 1) * page_size, open,
                                     "allocate_slots: a last slot is {}, which is not one of {}");
    const Tile count = ir::where(fits & enough & (known | ~open), span.count, 0);
    for (const Tile first : own_blocks(count, block)) {
      const Tile token = first + ir::arange(block);
      const Tile position = span.start + token;
      const Tile page = page_of(position);
      const Tile fresh = (token < count) & (page >= old_pages);
      const Tile chosen = ir::load(free_pages.pointers({used + page - old_pages}), fresh).to(i64);
      const Tile usable = checked_index(
          chosen, most_pages, fresh, "allocate_slots: a free page is {}, which is not one of {}");
      ir::store(slots.pointers({filled + token}),
                ir::where(fresh, (chosen - page) * page_size + position, last + 1 + token),
                (token < count) & usable);
    }
    filled += span.count;
    used += new_pages(span);
  }
  ir::store(taken.base, used,
            (ir::program_id(0) == ir::num_programs(0) - 1) & (ir::program_id(1) == 0));
}

const Kernel kAllocate{"allocate_slots", allocate};

Tensor run_allocate(const Tensor& slots, const Tensor& old_lengths, const Tensor& lengths,
                    const Tensor& last_slots, const Tensor& free_pages, int64_t page_size) {
  const Checks checks("allocate_slots", {slots, old_lengths, lengths, last_slots, free_pages});
  checks.indices("slots", slots, {kAnySize});
  checks.indices("lengths", lengths, {kAnySize});
  checks.indices("old_lengths", old_lengths, lengths.sizes());
  checks.indices("last_slots", last_slots, lengths.sizes());
  checks.indices("free_pages", free_pages, {kAnySize});
  checks.require(page_size > 0 && page_size < kLongest, "a page cannot have {} slots", page_size);
  Writes writes("allocate_slots", {slots});
  Tensor taken = Tensor::empty({}, i64, checks.device());
  const Split split(checks, lengths.size(0), slots.size(0));
  kAllocate.launch(split.grid, slots, taken, loose(writes.apart(old_lengths)),
                   loose(writes.apart(lengths)), loose(writes.apart(last_slots)),
                   loose(writes.apart(free_pages)), page_size, split.share, split.block);
  return taken;
}

const Op<decltype(run_allocate)> kAllocateOp{
    "serving_allocate_slots(Tensor slots, Tensor? old_lengths, Tensor lengths, Tensor last_slots, "
    "Tensor free_pages, int page_size) -> Tensor",
    {.kernel = run_allocate, .forms = kHidden}};

void move(const Array& table, const Array& slots, const Array& rows, const Array& starts,
          const Array& ends, const Array& slot_starts, const Array& slot_ends, const Tile& share,
          int64_t block, bool reading) {
  Var packed = sum_before(ir::program_id(0) * share, [&](const Tile& sequences, const Tile& live) {
    return Span(starts, ends, sequences, live).count;
  });
  for (const Tile sequence : ops::own_steps(share, ends.size(0))) {
    const Span span(starts, ends, sequence, true);
    const Tile within = span.sound & (span.end <= table.size(1));
    ir::check(within, IndexError, "slot table: a span runs from {} to {}, but a row has {} entries",
              {span.start, span.end, table.size(1)});
    const Tile row = is_given(rows) ? index_at(rows, sequence) : sequence;
    const Tile known =
        checked_index(row, table.size(0), row != -1, "slot table: row {} is not one of its {}");
    const Tile from = is_given(slot_starts) ? index_at(slot_starts, sequence) : packed;
    const Tile to = is_given(slot_ends) ? index_at(slot_ends, sequence) : from + span.count;
    const Tile fits = (from >= 0) & (to >= 0) & (to - from == span.count) & (to <= slots.size(0));
    ir::check(fits, IndexError, "slot table: 'slots' has no run of {} entries from {} to {}",
              {span.count, from, to});

    const Tile count = ir::where(within & known & fits, span.count, 0);
    const Array entries = table[row].limited(0, span.end);
    const Array run = slots.limited(0, to);
    for (const Tile first : own_blocks(count, block)) {
      if (reading) {
        run.store({from + first}, entries.load({span.start + first}, {block}));
      } else {
        entries.store({span.start + first}, run.load({from + first}, {block}));
      }
    }
    packed += span.count;
  }
}

const Kernel kMove{"move_slots", move};

template <bool kReading>
Tensor run_move(const Tensor& table, const Tensor& rows, const Tensor& starts, const Tensor& ends,
                const Tensor& slots, const Tensor& slot_starts, const Tensor& slot_ends) {
  const std::string_view op = kReading ? "read_slots" : "write_slots";
  const Checks checks(op, {table, rows, starts, ends, slots, slot_starts, slot_ends});
  checks.shape("table", table, {kAnySize, kAnySize});
  checks.shape("slots", slots, {kAnySize});
  checks.require(is_integer(table.dtype()) && is_integer(slots.dtype()),
                 "'table' and 'slots' must hold integers, but hold {} and {}", table.dtype(),
                 slots.dtype());
  checks.indices("starts", starts, {kAnySize});
  checks.indices("ends", ends, starts.sizes());
  checks.indices("rows", rows, starts.sizes());
  checks.indices("slot_starts", slot_starts, starts.sizes());
  checks.indices("slot_ends", slot_ends, starts.sizes());
  const Tensor& out = kReading ? slots : table;
  Writes writes(op, {out});
  const Split split(checks, starts.size(0), slots.size(0));
  kMove.launch(split.grid, kReading ? writes.apart(table) : table,
               kReading ? slots : writes.apart(slots), loose(writes.apart(rows)),
               loose(writes.apart(starts)), loose(writes.apart(ends)),
               loose(writes.apart(slot_starts)), loose(writes.apart(slot_ends)), split.share,
               split.block, kReading);
  return out;
}

const Op<decltype(run_move<false>)> kWriteOp{
    "serving_write_slots(Tensor table, Tensor? rows, Tensor starts, Tensor ends, Tensor slots, *, "
    "Tensor? slot_starts=None, Tensor? slot_ends=None) -> Tensor",
    {.kernel = run_move<false>, .forms = kHidden}};

const Op<decltype(run_move<true>)> kReadOp{
    "serving_read_slots(Tensor table, Tensor? rows, Tensor starts, Tensor ends, Tensor slots, *, "
    "Tensor? slot_starts=None, Tensor? slot_ends=None) -> Tensor",
    {.kernel = run_move<true>, .forms = kHidden}};

}  // namespace
}  // namespace rushlight::serving
