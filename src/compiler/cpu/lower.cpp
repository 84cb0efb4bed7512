#include "rushlight/compiler/cpu/lower.h"

#include <algorithm>
#include <map>

#include "rushlight/compiler/cpu/assign.h"
#include "rushlight/compiler/cpu/entry.h"
#include "rushlight/compiler/cpu/instructions.h"
#include "rushlight/compiler/cpu/polling.h"
#include "rushlight/compiler/cpu/sweep.h"
#include "rushlight/compiler/passes/rewriter.h"

namespace rushlight::compiler::cpu {
namespace {

using ir::Instruction;
using ir::Opcode;
using ir::Region;
using Reading = Kernel::Reading;

/// In one basic block. LLVM's scheduler takes time quadratic in their number.
constexpr int64_t kMostStores = 32;

/// Walks the program in order, and lowers its control flow.
///
/// A tile that a loop or branch carries has one buffer throughout. What passes through LLVM's phis
/// for it is the index at which its rows settle.
class Lowering {
 public:
  Lowering(const ir::Function& function, const Target& target)
      : kernel_(function, target), code_(kernel_.code) {}

  Lowered run() {
    const int64_t bits = 8 * code_.target().vector_bytes;
    code_.begin_function(format(
        "void @{}(ptr noalias %arguments, ptr %launch, ptr noalias align {} %scratch, i32 %id0, "
        "i32 %id1, i32 %id2) nounwind \"prefer-vector-width\"=\"{}\" "
        "\"min-legal-vector-width\"=\"{}\"",
        kEntryName, kScratchAlignment, bits, bits));
    const Region& body = kernel_.function.body;
    for (int64_t i = 0; i < std::ssize(body.arguments); ++i) {
      const Value slot = code_.address(DType::UInt64, {{"ptr"}, "%arguments"}, i);
      kernel_.bind(body.arguments[i], code_.read(kernel_.type(body.arguments[i]), slot, 0));
    }
    polling_.start();
    lower(body);
    code_.statement("ret void");
    code_.end_function();
    return {code_.text(), kernel_.scratch_bytes(), instructions_};
  }

 private:
  using Buffers = std::vector<View>;  ///< One for each carried value, and empty for a scalar.

  void lower(const Region& region) {
    int64_t stores = 0;
    for (const Instruction& instruction : region.body) {
      kernel_.now = kernel_.plan.time(instruction);
      lower(instruction);
      const Opcode opcode = instruction.opcode;
      if ((opcode == Opcode::Store || opcode == Opcode::BlockStore) &&
          ++stores % kMostStores == 0) {
        end_block();
      }
    }
    instructions_ += std::ssize(region.body);
    kernel_.now = kernel_.plan.time(region);
  }

  /// A branch that is never taken, which LLVM cannot know.
  void end_block() {
    const Value width = code_.emit({"i64"}, "load volatile i64, ptr %launch");
    code_.when(code_.index(width) == 0, [&] {
      code_.statement("ret void");
      code_.begin_block(code_.new_label());
    });
  }

  void lower(const Instruction& instruction) {
    switch (instruction.opcode) {
      case Opcode::Join: return lower_join(kernel_, instruction);
      case Opcode::Gather: return lower_gather(kernel_, instruction);
      case Opcode::Dot: return dot(instruction);
      case Opcode::Reduce: return lower_reduce(kernel_, instruction);
      case Opcode::Scan: return lower_scan(kernel_, instruction);
      case Opcode::Store: return lower_store(kernel_, instruction);
      case Opcode::Atomic: return lower_atomic(kernel_, instruction);
      case Opcode::BlockStore:
        return code_.when(!std::exchange(stored_, false),
                          [&] { lower_block_store(kernel_, instruction); });
      case Opcode::Barrier: return;  // One thread runs the program, in order.
      case Opcode::Assert: return lower_assert(kernel_, instruction, ++assertions_);
      case Opcode::Print:
      case Opcode::InlineAsm: ir::refuse(instruction, "the CPU");
      case Opcode::For: return for_loop(instruction);
      case Opcode::While: return while_loop(instruction);
      case Opcode::If: return branch(instruction);
      default: break;
    }
    for (const ir::Value result : instruction.results) {
      if (kernel_.type(result).is_scalar()) {
        kernel_.bind(result, scalar(instruction, result));
      } else {
        formula(instruction, result);
      }
    }
  }

  Value scalar(const Instruction& instruction, ir::Value result) {
    const ir::Values& operands = instruction.operands;
    if (instruction.opcode == Opcode::Load) {
      return code_.read(kernel_.type(result), kernel_.scalar(operands[0]), 0,
                        kernel_.scalar(operands[1]), kernel_.scalar(operands[2]));
    }
    if (!is_rearrangement(instruction.opcode)) return kernel_.compute(instruction);
    const Index index = result == instruction.results[0] ? 0 : 1;
    return element_at(kernel_, operands[0], Indices(kernel_.type(operands[0]).rank(), index));
  }

  void formula(const Instruction& instruction, ir::Value result) {
    const Plan::Entry& entry = kernel_.plan[result];
    if (instruction.opcode == Opcode::BlockLoad) {
      View block = kernel_.block(instruction);
      if (entry.addressed) block.upcoming = kernel_.upcoming(instruction);
      kernel_.bind(result, block);
    }
    if (!keeps_dimensions(kernel_.function, instruction)) {
      View reshaped = kernel_.view(instruction.operands[0]);
      reshaped.axes = dense_axes(kernel_.type(result).shape);
      kernel_.bind(result, reshaped);
    }
    if (!entry.buffered) return;
    View buffer = home(result);
    const bool in_place =
        buffer && !kernel_.view(result) && kernel_.reading(result, buffer) != Reading::Rearranged;
    if (!in_place) buffer = kernel_.buffer(kernel_.type(result), entry.last_read);
    const ir::Type& type = kernel_.type(result);
    const bool abridged =
        !in_place && !entry.addressed && type.shape[innermost(type.shape)] == type.count();
    kernel_.bind(result, assign(kernel_, buffer, result, kernel_.extents(result),
                                abridged ? Manner::Abridged : Manner::Plain));
  }

  void dot(const Instruction& instruction) {
    const ir::Value result = instruction.result();
    const ir::Values& operands = instruction.operands;
    View buffer = home(result);
    const bool in_place = buffer && kernel_.reading(operands[0], buffer) == Reading::None &&
                          kernel_.reading(operands[1], buffer) == Reading::None &&
                          kernel_.reading(operands[2], buffer) != Reading::Rearranged;
    if (!in_place) buffer = kernel_.buffer(kernel_.type(result), kernel_.plan[result].last_read);
    stored_ = lower_dot(kernel_, instruction, buffer, kernel_.plan[result].sole_store);
    kernel_.bind(result, buffer);
  }

  /// If `tile` is the next value of something that a For carries, and nothing after this
  /// instruction reads the present value, the carried buffer.
  View home(ir::Value tile) const {
    const auto found = successors_.find(tile.id);
    if (found == successors_.end() || kernel_.plan[found->second].last_read > kernel_.now)
      return {};
    View buffer = kernel_.view(found->second);
    buffer.axes = dense_axes(kernel_.type(tile).shape);
    return buffer;
  }

  Buffers carried_buffers(const Instruction& instruction) {
    // One past the last yield, which is how long the plan holds what a loop reads.
    const int end = kernel_.plan.time(instruction.regions.back()) + 1;
    Buffers buffers;
    for (const ir::Value result : instruction.results) {
      const ir::Type& type = kernel_.type(result);
      View buffer = instruction.opcode == Opcode::If ? View{} : home(result);
      if (!buffer && !type.is_scalar()) {
        buffer = kernel_.buffer(type, std::max(end, kernel_.plan[result].last_read));
      }
      buffers.push_back(buffer);
    }
    return buffers;
  }

  /// Makes `values` the next of what `instruction` carries. Gives what the phis carry.
  Values carry(const Instruction& instruction, const Buffers& buffers, List<ir::Value> values) {
    std::vector<Assignment> assignments;
    for (size_t i = 0; i < values.size(); ++i) {
      if (buffers[i]) {
        assignments.push_back({buffers[i], values[i], kernel_.extents(instruction.results[i])});
      }
    }
    assign_together(kernel_, assignments);
    Values carried;
    auto assignment = assignments.begin();
    for (const ir::Value value : values) {
      const ir::Type& type = kernel_.type(value);
      carried.push_back(type.is_scalar()
                            ? kernel_.scalar(value)
                            : (assignment++)->to.axes[innermost(type.shape)].settled.value());
    }
    return carried;
  }

  void receive(List<ir::Value> values, const Buffers& buffers, const Values& carried) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (View view = buffers[i]) {
        view.axes[innermost(kernel_.type(values[i]).shape)].settled = code_.index(carried[i]);
        kernel_.bind(values[i], view);
      } else {
        kernel_.bind(values[i], carried[i]);
      }
    }
  }

  /// As `carry`, for the yields of a region that is over.
  Values leave(const Instruction& instruction, const Buffers& buffers, const Region& region) {
    Values carried = carry(instruction, buffers, region.yields);
    // A bound from in here may be wanted again outside, where it must be computed afresh.
    for (const Instruction& inner : region.body) {
      for (const ir::Value result : inner.results) kernel_.bind(result, Value{});
    }
    return carried;
  }

  void for_loop(const Instruction& loop) {
    const Region& body = loop.regions[0];
    const List<ir::Value> arguments = body.arguments.list().drop_front();
    const Buffers buffers = carried_buffers(loop);
    for (size_t i = 0; i < buffers.size(); ++i) {
      const bool inside = kernel_.plan[body.yields[i]].time > kernel_.now;
      if (buffers[i] && inside) successors_.emplace(body.yields[i].id, arguments[i]);
    }
    Values state = carry(loop, buffers, loop.operands.list().drop_front(3));

    // The test is on the distance left, as unsigned, so that a counter near its limit cannot wrap.
    const Index start = kernel_.index(loop.operands[0]);
    const Index stop = kernel_.index(loop.operands[1]);
    const Index step = kernel_.index(loop.operands[2]);
    const Flag up = 0 < step;
    const Index stride = pick(up, step, 0 - step);
    const Index span =
        pick(up, max(stop, start) - start, pick(step < 0, start - min(stop, start), 0));
    state.push_back(start.value());
    state.push_back(span.value());
    const auto goes_on = [&](const Values& now) {
      return code_.compare("icmp ne", now.back(), llvm::int64(0));
    };
    const int64_t lap = polling_.lap_of(loop, stride);
    const auto round = [&](const Values& now) {
      const Value& counter = now[now.size() - 2];
      const ir::Value visible = body.arguments[0];
      kernel_.bind(visible,
                   code_.cast("trunc", counter, Element(kernel_.type(visible)).in_register()));
      receive(arguments, buffers, now);
      kernel_.loops.push_back({&loop, step, span});
      lower(body);
      kernel_.loops.pop_back();
      Values next = leave(loop, buffers, body);
      if (lap == 0) polling_.after_rounds(loop, 1);
      next.push_back((code_.index(counter) + step).value());
      next.push_back(code_.intrinsic("usub.sat", {now.back(), stride.value()}));
      return next;
    };
    const auto one_lap = [&](Values now) {
      const Index left = code_.index(now.back());
      now.back() = code_.intrinsic("umin", {left.value(), llvm::int64(lap)});
      const Index length = code_.index(now.back());
      now = code_.repeat_while(now, goes_on, round);
      now.back() = (left - length).value();
      polling_.after_rounds(loop,
                            code_.index(code_.binary("udiv", length.value(), stride.value())));
      return now;
    };
    state = lap == 0 ? code_.repeat_while(state, goes_on, round)
                     : code_.repeat_while(state, goes_on, one_lap);
    receive(loop.results, buffers, state);
  }

  /// For a loop that may be waiting for another program: its loads must stay inside it.
  void let_others_write(bool idle) {
    code_.statement("fence syncscope(\"singlethread\") seq_cst");
    if (idle && code_.target().is_x86()) code_.call({"void"}, "llvm.x86.sse2.pause", {});
  }

  void while_loop(const Instruction& loop) {
    const Buffers buffers = carried_buffers(loop);
    const auto enter = [&](const Region& region, const Values& state) {
      receive(region.arguments, buffers, state);
      lower(region);
    };
    bool polls = passes::contains(loop.regions[0], Opcode::Atomic);
    for (const Region& region : loop.regions) {
      ir::walk(region, [&](const Instruction& inner) { polls |= ir::is_load(inner.opcode); });
    }
    const Values last = code_.repeat_while(
        carry(loop, buffers, loop.operands),
        [&](const Values& state) {
          if (polls) let_others_write(loop.regions[1].body.empty());
          enter(loop.regions[0], state);
          return kernel_.scalar(loop.regions[0].yields[0]);
        },
        [&](const Values& state) {
          enter(loop.regions[1], state);
          Values next = leave(loop, buffers, loop.regions[1]);
          polling_.after_rounds(loop, 1);
          return next;
        });
    receive(loop.results, buffers, last);
  }

  void branch(const Instruction& branch) {
    const Buffers buffers = carried_buffers(branch);
    const auto side = [&](const Region& region) {
      lower(region);
      return leave(branch, buffers, region);
    };
    // Both sides are lowered even for a constant condition, so that every Assert is counted.
    const Values results = code_.Writer::choose(
        kernel_.scalar(branch.operands[0]), [&] { return side(branch.regions[0]); },
        [&] { return side(branch.regions[1]); });
    receive(branch.results, buffers, results);
  }

  Kernel kernel_;
  Code& code_;
  Polling polling_{kernel_};
  /// From each tile that a For's body yields to the argument that it replaces.
  std::map<int32_t, ir::Value> successors_;
  /// Whether a dot has done the work of the block store that comes next.
  Flag stored_ = false;
  int64_t assertions_ = 0;
  int64_t instructions_ = 0;
};

}  // namespace

Lowered lower(const ir::Function& function, const Target& target) {
  return Lowering(function, target).run();
}

}  // namespace rushlight::compiler::cpu
