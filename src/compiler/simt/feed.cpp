#include "rushlight/compiler/simt/feed.h"

#include <algorithm>

#include "rushlight/compiler/simt/lowering.h"

namespace rushlight::compiler::simt {
namespace {

using ir::Opcode;

constexpr int64_t kBarrierBytes = 8;
constexpr int32_t kFeederRegisters = 40;

/// What each thread starts with, if one block of three groups or two of two are to fill the 64K
/// registers of a multiprocessor.
int32_t starting_registers(int32_t warps) { return warps == kGroupWarps ? 128 : 168; }

}  // namespace

Feed::Feed(Lowering& lowering, const Target& target, const Ambition& ambition)
    : lowering_(lowering),
      emit_(lowering.emit),
      plan_(lowering.function, lowering.plan, target, ambition) {}

int32_t Feed::feeder_warps() const {
  if (plan_.channels.empty()) return 0;
  return plan_.short_of_registers ? kGroupWarps : 1;
}

void Feed::describe(Program& program) const {
  program.feeder_warps = feeder_warps();
  if (program.feeder_warps > 0) program.resident = plan_.resident;
  program.paired = plan_.paired;
  program.tensor_maps.resize(plan_.boxes.size());
  for (const auto& [access, box] : plan_.boxes) program.tensor_maps[box.number] = box.map;
}

void Feed::in_first_warp(FunctionRef<void()> body) {
  emit_.branch(emit_.binary(Opcode::Eq, emit_.warp_id(), emit_.u32(0)), body, [] {});
}

Value Feed::barrier(const Ring& ring, Value slot, bool full) {
  const Value first =
      emit_.add(barriers_.base, emit_.u32((ring.first_barrier + (full ? 0 : 1)) * kBarrierBytes));
  return emit_.add(first, emit_.multiply(slot, emit_.u32(2 * kBarrierBytes)));
}

// Whatever the engine may touch at any time is announced here, which keeps its place from the
// start.
void Feed::allocate() {
  Mover& move = lowering_.move;
  int64_t barriers = 0;
  for (const Channel& channel : plan_.channels) {
    Ring& ring = rings_.emplace_back(Ring{.first_barrier = barriers});
    slots_.push_back({});
    if (channel.ring + 1 != rings_.size()) continue;
    barriers += 2 * channel.slots;
    SmallVector<int64_t, 4> starts;
    int64_t alignment = 1;
    for (const ir::Instruction* load : channel.loads) {
      const int64_t bytes = plan_.boxes.at(load).layout.bytes();
      alignment = std::max(alignment, std::min(bytes, kSwizzleBytes));
      starts.push_back(round_up(ring.slot_bytes, std::min(bytes, kSwizzleBytes)));
      ring.slot_bytes = starts.back() + bytes;
    }
    ring.slot_bytes = round_up(ring.slot_bytes, alignment);
    const SharedTile whole =
        move.allocate(DType::UInt8, SharedLayout::packed(each_bit(alignment - 1), 1),
                      channel.slots * ring.slot_bytes / alignment);
    move.announce(Touch::Kind::ReadShared, whole);
    for (size_t i = 0; i < starts.size(); ++i) {
      const ir::Instruction* load = channel.loads[i];
      ring.tiles.push_back({lowering_.dtype(load->result()), plan_.boxes.at(load).layout,
                            emit_.add(whole.base, emit_.u32(starts[i])), whole.buffer});
    }
  }
  std::optional<SharedTile> pieces;
  for (const auto& [store, repeats] : plan_.stores) {
    const DType dtype = lowering_.dtype(store->operands[1]);
    const SharedLayout& layout = plan_.boxes.at(store).layout;
    if (repeats && plan_.in_pieces) {
      if (!pieces)
        pieces = move.allocate(DType::UInt8, SharedLayout::packed(each_bit(kPieceBytes - 1), 1), 2);
      outgoing_.push_back({dtype, layout, pieces->base, pieces->buffer});
    } else {
      outgoing_.push_back(move.allocate(dtype, layout));
    }
    if (repeats) move.announce(Touch::Kind::ReadShared, outgoing_.back());
  }
  barriers_ = move.allocate(
      kI64, SharedLayout::packed(each_bit(next_power_of_2(barriers) - 1), kBarrierBytes));
  move.announce(Touch::Kind::ReadShared, barriers_);
}

void Feed::lower_kernel() {
  if (plan_.channels.empty()) return lower_role(false);
  allocate();
  const int32_t warps = lowering_.function.options.warps;
  in_first_warp([&] {
    for (size_t i = 0; i < rings_.size(); ++i) {
      for (int64_t slot = 0; !rings_[i].tiles.empty() && slot < plan_.channels[i].slots; ++slot) {
        emit_.append(Op::InitPhases, {}, {barrier(rings_[i], emit_.u32(slot), true)}, {1});
        emit_.append(Op::InitPhases, {}, {barrier(rings_[i], emit_.u32(slot), false)},
                     {plan_.paired ? 2 * warps : warps});
      }
    }
    emit_.append(Op::Fence, {}, {}, {static_cast<int64_t>(FenceKind::Async)});
  });
  emit_.append(Op::Barrier, {}, {}, {1});

  const auto set_registers = [&](int64_t count) {
    if (plan_.short_of_registers)
      emit_.append(Op::SetRegisters, {}, {}, {count, count > kFeederRegisters ? 1 : 0});
  };
  const int32_t start = starting_registers(warps);
  emit_.branch(
      emit_.less(emit_.u32(warps - 1), emit_.warp_id()),
      [&] {
        set_registers(kFeederRegisters);
        emit_.branch(
            emit_.binary(Opcode::Eq, emit_.warp_id(), emit_.u32(warps)), [&] { lower_role(true); },
            [] {});
      },
      [&] {
        set_registers(start + (start - kFeederRegisters) * kGroupWarps / warps);
        lower_role(false);
        for (size_t i = 0; i < outgoing_.size(); ++i) {
          if (plan_.stores[i].second) finish_store(outgoing_[i]);
        }
        lowering_.move.announce(Touch::Kind::ReadShared, barriers_);
      });
  // A block must outlast its partner's arrivals.
  if (plan_.paired) emit_.append(Op::Barrier, {}, {}, {1});
}

void Feed::lower_role(bool feeder) {
  is_feeder_ = feeder;
  for (Ring& ring : rings_) ring.cursor = emit_.u32(0);
  lowering_.lower(lowering_.function.body.body);
  lowering_.finish_dots();
  is_feeder_ = false;
}

void Feed::open_after(const ir::Instruction& dot) {
  for (size_t i = 0; !is_feeder_ && i < rings_.size(); ++i) {
    if (plan_.channels[i].opener == &dot) open_slot(i);
  }
}

void Feed::open_slot(size_t number) {
  const Channel& channel = plan_.channels[number];
  Ring& ring = rings_[channel.ring];
  const Value slots = emit_.u32(channel.slots);
  const Value even = emit_.less(ring.cursor, slots);
  slots_[number] = channel.slots == 1
                       ? emit_.u32(0)
                       : emit_.select(even, ring.cursor, emit_.subtract(ring.cursor, slots));
  const Value next = emit_.add(ring.cursor, emit_.u32(1));
  ring.cursor = emit_.select(emit_.less(next, emit_.u32(2 * channel.slots)), next, emit_.u32(0));

  // The feeder waits for the phase before, which for a new barrier counts as over.
  const Value parity = emit_.convert(is_feeder_ ? even : emit_.negate(even), kU32);
  emit_.append(Op::WaitPhase, {}, {barrier(ring, slots_[number], !is_feeder_), parity});
  if (!is_feeder_) return;
  int64_t bytes = 0;
  for (const SharedTile& tile : ring.tiles) bytes += tile.layout.bytes();
  emit_.append(Op::Arrive, {}, {barrier(ring, slots_[number], true), emit_.truth(true)}, {bytes});
}

void Feed::lower(const ir::Instruction& access) {
  if (!is_load(access.opcode)) return store(access);
  for (size_t number = 0; number < rings_.size(); ++number) {
    const Channel& channel = plan_.channels[number];
    const size_t place =
        std::find(channel.loads.begin(), channel.loads.end(), &access) - channel.loads.begin();
    if (place == channel.loads.size()) continue;
    const Ring& ring = rings_[channel.ring];
    if (place == 0 && (is_feeder_ || channel.opener == nullptr)) open_slot(number);
    const SharedTile tile = lowering_.move.slot(ring.tiles[place], slots_[number], ring.slot_bytes);
    if (is_feeder_) {
      plan_.boxes.at(&access).copy(emit_, lowering_.scalar_operands(access), tile,
                                   barrier(ring, slots_[number], true));
    } else {
      lowering_.take_from_slot(access, tile);
    }
  }
}

void Feed::store(const ir::Instruction& store) {
  size_t number = 0;
  while (plan_.stores[number].first != &store) ++number;
  const bool repeats = plan_.stores[number].second;
  if (repeats && plan_.in_pieces) return store_pieces(number);
  const Fragment values = lowering_.get(store.operands[1]);
  if (repeats) await_stores(plan_.stores_between, true);
  send(store, values, outgoing_[number], lowering_.scalar_operands(store));
  if (!repeats) finish_store(outgoing_[number]);
}

// The pieces of stores that follow each other in one loop alternate between the two places.
void Feed::store_pieces(size_t number) {
  const ir::Instruction& store = *plan_.stores[number].first;
  const Value block = store.operands[1];
  const Shape& shape = lowering_.type(block).shape;
  const Bits between = plan_.boxes.at(&store).between_pieces;
  const BitMap within{each_bit(index_bits(shape) & ~between)};
  const Fragment values = lowering_.get(block, lowering_.plan.layout(block));
  if (number == 0 || plan_.stores_between == 0) pieces_sent_ = 0;
  for (const Bits corner : indices(between)) {
    const bool first = pieces_sent_ == 0;
    await_stores(first ? 0 : 1, first);
    SharedTile tile = outgoing_[number];
    tile.base = emit_.add(tile.base, emit_.u32(pieces_sent_++ % 2 * kPieceBytes));
    Values scalars = lowering_.scalar_operands(store);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      Value& offset = scalars[2 + 2 * shape.size() + dim];
      offset = emit_.add(offset, emit_.i64(compress(corner, dimension_bits(shape, dim))));
    }
    send(store, values.sliced(between, corner).mapped(within.inverse()), tile, scalars);
  }
}

void Feed::await_stores(int64_t unfinished, bool written) {
  in_first_warp([&] { emit_.append(Op::WaitBoxes, {}, {}, {unfinished, written ? 1 : 0}); });
  emit_.append(Op::Barrier, {}, {});
}

void Feed::send(const ir::Instruction& store, const Fragment& values, const SharedTile& tile,
                List<Value> scalars) {
  lowering_.move.write(tile, values);
  emit_.append(Op::Fence, {}, {}, {static_cast<int64_t>(FenceKind::Async)});
  emit_.append(Op::Barrier, {}, {});
  announce_global(lowering_, store, {});
  in_first_warp([&] {
    plan_.boxes.at(&store).copy(emit_, scalars, tile, {});
    emit_.append(Op::CommitBoxes, {}, {});
  });
}

void Feed::finish_store(const SharedTile& tile) {
  in_first_warp([&] { emit_.append(Op::WaitBoxes, {}, {}, {0, 0}); });
  lowering_.move.announce(Touch::Kind::ReadShared, tile);
}

Values Feed::end_reads(const ir::Instruction& instruction) {
  Values barriers;
  bool by_threads = false;
  for (size_t i = 0; !is_feeder_ && i < rings_.size(); ++i) {
    const Channel& channel = plan_.channels[i];
    if (channel.last_use != &instruction) continue;
    barriers.push_back(barrier(rings_[channel.ring], slots_[i], false));
    by_threads |= channel.read_by_threads;
  }
  // An arrival can overtake reads that wait in a busy queue, and the engine then overwrites them.
  if (by_threads) emit_.append(Op::Fence, {}, {}, {static_cast<int64_t>(FenceKind::Async)});
  return barriers;
}

size_t Feed::channels_in(const ir::Instruction& loop) const {
  return std::count_if(plan_.channels.begin(), plan_.channels.end(), [&](const Channel& channel) {
    return !channel.parents.empty() && channel.parents.back() == &loop;
  });
}

std::vector<Value*> Feed::cursors_within(const ir::Instruction& control) {
  std::vector<Value*> cursors;
  for (size_t i = 0; i < rings_.size(); ++i) {
    const auto& parents = plan_.channels[i].parents;
    Value* cursor = &rings_[plan_.channels[i].ring].cursor;
    if (std::count(parents.begin(), parents.end(), &control) > 0 &&
        std::count(cursors.begin(), cursors.end(), cursor) == 0)
      cursors.push_back(cursor);
  }
  return cursors;
}

void Feed::keep_rings(const ir::Instruction& finished) {
  for (size_t i = 0; !is_feeder_ && i < rings_.size(); ++i) {
    const Channel& channel = plan_.channels[i];
    if (&finished != channel.end) continue;
    lowering_.finish_dots();
    for (const SharedTile& tile : rings_[channel.ring].tiles)
      lowering_.move.announce(Touch::Kind::ReadShared, tile);
  }
}

}  // namespace rushlight::compiler::simt
