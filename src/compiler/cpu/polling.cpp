#include "rushlight/compiler/cpu/polling.h"

#include <algorithm>
#include <cstddef>

#include "rushlight/compiler/cpu/entry.h"
#include "rushlight/compiler/passes/rewriter.h"

namespace rushlight::compiler::cpu {
namespace {

/// In units of about one machine instruction.
constexpr int64_t kBudget = 1 << 22;
constexpr int64_t kLanes = 8;
constexpr int64_t kMostTightCost = 64;
constexpr int64_t kRoundsPerLap = kBudget / kMostTightCost;

/// Inner loops count their own rounds.
int64_t cost_of_round(const ir::Function& function, const ir::Instruction& owner) {
  int64_t cost = 1;
  for (const ir::Region& region : owner.regions) {
    for (const ir::Instruction& instruction : region.body) {
      int64_t elements = 1;
      for (const ir::Value operand : instruction.operands) {
        elements = std::max(elements, function.type(operand).count());
      }
      if (instruction.opcode == ir::Opcode::Dot) {
        elements = function.type(instruction.result()).count() *
                   function.type(instruction.operands[0]).shape.back() / 4;
      }
      cost += instruction.opcode == ir::Opcode::If ? cost_of_round(function, instruction)
                                                   : ceil_div(elements, kLanes);
    }
  }
  // Most of a huge tile may be masked, and a few rounds of that are not worth a call.
  return std::min(cost, kBudget / 4);
}

}  // namespace

void Polling::start() {
  budget_ = kernel_.code.allocate({"i32"});
  kernel_.code.store(llvm::int32(kBudget), budget_, 4);
}

int64_t Polling::lap_of(const ir::Instruction& loop, const Index& stride) const {
  const ir::Region& body = loop.regions[0];
  const bool is_tight = cost_of_round(kernel_.function, loop) <= kMostTightCost &&
                        !passes::contains(body, ir::Opcode::For) &&
                        !passes::contains(body, ir::Opcode::While);
  const int64_t known = stride.known().value_or(0);
  return is_tight && known > 0 && known <= INT32_MAX ? known * kRoundsPerLap : 0;
}

void Polling::after_rounds(const ir::Instruction& loop, const Index& rounds) {
  Code& code = kernel_.code;
  const Value cost =
      code.cast("trunc", (rounds * cost_of_round(kernel_.function, loop)).value(), {"i32"});
  const Value left = code.binary("sub", code.load({"i32"}, budget_, 4), cost);
  code.store(left, budget_, 4);

  const llvm::Label ask = code.new_label();
  const llvm::Label stop = code.new_label();
  const llvm::Label go_on = code.new_label();
  // The weights keep the call's spills out of the loop.
  code.statement("br {}, {}, {}, !prof !{{!\"branch_weights\", i32 1, i32 1048576}}",
                 code.compare("icmp slt", left, llvm::int32(0)), ask, go_on);
  code.begin_block(ask);
  code.store(llvm::int32(kBudget), budget_, 4);
  const Value launch{{"ptr"}, "%launch"};
  const Value callee =
      code.load({"ptr"}, code.address(DType::UInt8, launch, offsetof(Launch, should_stop)), 8);
  code.branch(
      code.emit({"i1"}, "call zeroext i1 {}({}) nounwind memory(inaccessiblemem: readwrite)",
                callee.name, launch),
      stop, go_on);
  code.begin_block(stop);
  code.statement("ret void");
  code.begin_block(go_on);
}

}  // namespace rushlight::compiler::cpu
