#include <algorithm>
#include <deque>

#include "rushlight/compiler/simt/lowering.h"

namespace rushlight::compiler::simt {
namespace {

using Unit = DotPlan::Unit;

/// A dot with more multiply-adds than this in each thread becomes a loop.
constexpr int64_t kMostUnrolled = 1024;
/// How far along k one matrix instruction reaches.
constexpr int64_t kStepBytes = 32;

/// Must come between writing an operand and the barrier before its dot.
void publish_operands(Lowering& lowering) {
  if (lowering.plan.uses(DotPlan::Unit::Group))
    lowering.emit.append(Op::Fence, {}, {}, {static_cast<int64_t>(FenceKind::Async)});
}

SharedTile shared_operand(Lowering& lowering, Value operand) {
  if (lowering.plan.unpermuted(operand) != operand) {
    const ir::Instruction& permute = *lowering.plan[operand].definition;
    return shared_operand(lowering, permute.operands[0])
        .mapped(BitMap::of(lowering.function, permute));
  }
  const auto found = lowering.staged.find(operand.id);
  return found != lowering.staged.end() ? found->second : stage_operand(lowering, operand);
}

/// Indices of A are row * k + depth, of B depth * n + column, and of the sums row * n + column.
class Dot {
 public:
  Dot(Lowering& lowering, const ir::Instruction& dot)
      : lowering_(lowering),
        emit_(lowering.emit),
        dot_(dot),
        plan_(lowering.plan.dot(dot)),
        element_(lowering.dtype(dot.operands[0])),
        m_(lowering.type(dot.result()).shape[0]),
        n_(lowering.type(dot.result()).shape[1]),
        k_(lowering.type(dot.operands[0]).shape[1]),
        sums_(lowering.expanded(dot.operands[2], plan_.result)),
        rows_(sums_.registers / n_),
        columns_(sums_.registers % n_ & ~plan_.b.covered()) {}

  const Fragment& sums() const { return sums_; }

  /// Runs `next` too, in the same instructions.
  void join(Dot& next) { next_ = &next; }

  Fragment run() {
    if (plan_.a_in_registers) {
      a_registers_ = lowering_.get(dot_.operands[0], plan_.a);
    } else {
      a_ = shared_operand(lowering_, dot_.operands[0]);
    }
    b_ = shared_operand(lowering_, dot_.operands[1]);
    lowering_.move.announce(Touch::Kind::ReadShared, a_);
    lowering_.move.announce(Touch::Kind::ReadShared, b_);
    switch (plan_.unit) {
      case Unit::Thread: on_threads(); break;
      case Unit::Warp: on_warps(); break;
      case Unit::Group: on_groups(); break;
    }
    return sums_;
  }

 private:
  /// The thread's part of A, or of B, at `depth` plus any of the bits `depths`.
  Fragment read_a(Bits depth, Bits depths) {
    if (plan_.a_in_registers) return a_registers_.sliced((k_ - 1) & ~depths, depth);
    return lowering_.move.read(a_, plan_.a, each_bit(rows_ * k_ | depths), depth);
  }
  Fragment read_b(Bits depth, Bits depths) {
    BitList registers = each_bit(depths * n_);
    registers.append(each_bit(columns_));
    return lowering_.move.read(b_, plan_.b, registers, depth * n_);
  }

  void multiply_add(Bits depth_count) {
    const DType dtype = lowering_.dtype(dot_.result());
    const Bits step = std::min<Bits>(depth_count, kVectorBytes / size_of(dtype));
    for (Bits first = 0; first < depth_count; first += step) {
      const Fragment a = read_a(first, step - 1);
      const Fragment b = read_b(first, step - 1);
      for (Bits depth = 0; depth < step; ++depth) {
        for (const Bits index : indices(sums_.registers)) {
          const Value left = emit_.convert(a.at(index / n_ * k_ + depth), dtype);
          const Value right = emit_.convert(b.at(depth * n_ + index % n_), dtype);
          Value& sum = sums_.at(index);
          sum = is_float(dtype) ? emit_.scalar(ir::Opcode::Fma, dtype, {left, right, sum})
                                : emit_.add(emit_.multiply(left, right), sum);
        }
      }
    }
  }

  void on_threads() {
    const auto step =
        static_cast<Bits>(std::max<int64_t>(kMostUnrolled / std::ssize(sums_.values), 4));
    if (plan_.a_in_registers || step >= k_) {
      multiply_add(k_);
      return;
    }
    const auto bound = [&](int64_t value) { return emit_.constant(DType::Int32, value); };
    Values operands{bound(0), bound(k_), bound(step)};
    operands.append(sums_.values);
    const std::vector<DType> types = emit_.types_of(operands.list().drop_front(2));
    const Values arguments = emit_.open_region(Emitter::Scope::Loop, types);
    const auto origin = [&](const SharedTile& tile, Bits first_bit) {
      BitList images;
      for (const Bits bit : each_bit(k_ - 1))
        images.push_back(bit < step ? 0 : tile.layout.offsets(bit * first_bit));
      return emit_.linear(emit_.convert(arguments[0], kU32), images);
    };
    a_.origin = origin(a_, 1);
    b_.origin = origin(b_, n_);
    sums_.values.assign(arguments.begin() + 1, arguments.end());
    multiply_add(step);
    std::vector<Region> body;
    body.push_back(emit_.close_region(sums_.values));
    const Values results =
        emit_.append(Op::For, List<DType>(types).drop_front(), operands, {}, std::move(body));
    sums_.values.assign(results.begin(), results.end());
  }

  Bits step() const { return kStepBytes / size_of(element_); }
  /// The bits of k that one matrix instruction finds in registers: within a word, and the top one.
  Bits step_registers() const { return (step() / 8 - 1) | (step() / 2); }

  Values a_words(const Fragment& a, Bits row) {
    BitList order = each_bit(step() / 8 - 1);
    order.append({8 * k_, step() / 2});
    return emit_.to_words(a.gather(row * k_, combinations(order)));
  }

  void on_warps() {
    const std::vector<Bits> of_b = indices(step_registers() * n_);
    const std::vector<Bits> of_sums = combinations({1, 8 * n_});
    for (Bits depth = 0; depth < k_; depth += step()) {
      const Fragment a = read_a(depth, step_registers());
      const Fragment b = read_b(depth, step_registers());
      for (const Bits index : indices(sums_.registers & ~merged(of_sums))) {
        const Values sums = sums_.gather(index, of_sums);
        Values operands = a_words(a, index / n_);
        operands.append(emit_.to_words(b.gather(index % n_, of_b)));
        operands.append(sums);
        sums_.scatter(index, of_sums,
                      emit_.append(Op::Mma, emit_.types_of(sums), operands,
                                   {static_cast<int64_t>(element_)}));
      }
    }
  }

  /// Describes the matrix at `index` of an operand whose contiguous dimension has `inner` elements.
  Value descriptor(const SharedTile& tile, Layout layout, Bits index, int64_t inner) {
    std::fill_n(layout.threads.begin(), kLaneBits + log2_of(kGroupWarps), 0);
    const Address start = lowering_.move.address(tile, layout, index);
    const int64_t row_bytes = std::min<int64_t>(inner * size_of(element_), 128);
    const int64_t next_rows = tile.layout.bytes() / (inner * size_of(element_)) * row_bytes;
    const int64_t swizzle = log2_of(256 / row_bytes);
    // Its fields count 16 bytes: the start; the stride along the rows; that between 8 rows.
    const Value place =
        emit_.binary(ir::Opcode::Shr, emit_.both(start.value, emit_.u32(0x3FFFF)), emit_.u32(4));
    return emit_.pack(kI64,
                      {emit_.add(place, emit_.u32(start.offset / 16 + (next_rows / 16 << 16))),
                       emit_.u32(8 * row_bytes / 16 + (swizzle << 30))});
  }

  /// The sums of one GroupMma, in its order.
  std::vector<Bits> batch_indices() const {
    BitList order{1, 8 * n_};
    const auto most = static_cast<Bits>(
        most_group_columns(lowering_.function.options.warps, lowering_.feed.exists()));
    order.append(each_bit(columns_ & (most - 1)));
    return combinations(order);
  }

  bool starts_from_zero() const {
    return lowering_.plan.facts(dot_.operands[2]).constant == 0 &&
           (next_ == nullptr || next_->starts_from_zero());
  }

  void on_groups() {
    const GroupMma kind{
        element_, plan_.a_in_registers,
        !plan_.a_in_registers && lowering_.plan.inner_dimension(dot_.operands[0]) == 0,
        lowering_.plan.inner_dimension(dot_.operands[1]) == 1, starts_from_zero()};
    const std::vector<Bits> of_sums = batch_indices();
    const std::vector<Bits> batches = indices(sums_.registers & ~merged(of_sums));
    for (const Bits index : batches) {
      Values sums = sums_.gather(index, of_sums);
      for (const Dot* dot = next_; dot != nullptr; dot = dot->next_)
        sums.append(dot->sums_.gather(index / n_ * dot->n_, dot->batch_indices()));
      Values operands = sums;
      for (Bits depth = 0; depth < k_; depth += step()) {
        if (plan_.a_in_registers) {
          operands.append(a_words(read_a(depth, step_registers()), index / n_));
        } else {
          operands.push_back(
              descriptor(a_, plan_.a, index / n_ * k_ + depth, kind.a_transposed ? m_ : k_));
        }
        operands.push_back(
            descriptor(b_, plan_.b, depth * n_ + index % n_, kind.b_transposed ? n_ : k_));
      }
      const Values given =
          emit_.append(Op::GroupMma, emit_.types_of(sums), operands, kind.attributes());
      sums_.scatter(index, of_sums, given);
      List<Value> rest = given.list().drop_front(of_sums.size());
      for (Dot* dot = next_; dot != nullptr; dot = dot->next_) {
        const std::vector<Bits> own = dot->batch_indices();
        dot->sums_.scatter(index / n_ * dot->n_, own, rest);
        rest = rest.drop_front(own.size());
      }
    }
    lowering_.running.push_back({dot_.result(), std::ssize(batches), {a_, b_}});
  }

  Dot* next_ = nullptr;
  Lowering& lowering_;
  Emitter& emit_;
  const ir::Instruction& dot_;
  const DotPlan& plan_;
  DType element_;
  Bits m_;
  Bits n_;
  Bits k_;
  Fragment sums_;
  Bits rows_;  ///< The bits of the row number that count registers.
  Bits columns_;
  Fragment a_registers_;
  SharedTile a_{};
  SharedTile b_{};
};

}  // namespace

void await_groups(Emitter& emit, Fragment& sums, int64_t unfinished) {
  const Values done =
      emit.append(Op::WaitGroupMma, emit.types_of(sums.values), sums.values, {unfinished});
  sums.values.assign(done.begin(), done.end());
}

SharedTile allocate_operand(Lowering& lowering, Value operand, int64_t copies) {
  const ir::Type& type = lowering.type(operand);
  const size_t inner = lowering.plan.inner_dimension(operand);
  const SharedLayout layout =
      SharedLayout::matrix(dimension_bits(type.shape, inner), dimension_bits(type.shape, 1 - inner),
                           size_of(type.element));
  return lowering.move.allocate(type.element, layout, copies);
}

SharedTile stage_operand(Lowering& lowering, Value operand) {
  const Fragment fragment = lowering.get(operand);
  const SharedTile tile = allocate_operand(lowering, operand);
  lowering.move.write(tile, fragment);
  publish_operands(lowering);
  return tile;
}

void await_copies(Lowering& lowering, int64_t unfinished) {
  lowering.emit.append(Op::WaitCopies, {}, {}, {unfinished});
  publish_operands(lowering);
}

void lower_dot(Lowering& lowering, const ir::Instruction& dot) {
  if (lowering.feed.joins_previous(&dot)) return;
  std::deque<Dot> dots;
  dots.emplace_back(lowering, dot);
  for (const ir::Instruction* next = &dot + 1; lowering.feed.joins_previous(next); ++next) {
    Dot& before = dots.back();
    before.join(dots.emplace_back(lowering, *next));
  }
  lowering.define(dot.result(), dots[0].run());
  for (size_t i = 1; i < dots.size(); ++i) {
    const Value result = (&dot + i)->result();
    lowering.define(result, dots[i].sums());
    lowering.running.push_back({result, 0, lowering.running.back().operands});
  }
}

}  // namespace rushlight::compiler::simt
