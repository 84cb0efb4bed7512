#include "rushlight/backends/simulator/code.h"

#include <algorithm>

namespace rushlight::simulator {
namespace {

using ir::Value;
using simt::Op;
using Kind = Step::Kind;

/// Writes steps in which each value is its own register, and then lets values share registers so
/// that a warp's state stays in the cache.
class Decoder {
 public:
  explicit Decoder(Code& code)
      : code_(code),
        program_(code.program),
        uniform_(program_.types.size()),
        values_(static_cast<int32_t>(uniform_.size())) {}

  void decode() {
    for (const Value parameter : program_.body.arguments) {
      uniform_[parameter.id] = true;
      code_.parameters.push_back(parameter.id);
    }
    region(program_.body);
    share_registers();
  }

 private:
  size_t add(Kind kind, List<Value> results, List<Value> operands) {
    Step& step = code_.steps.emplace_back(Step{kind});
    for (const Value value : results) step.results.push_back(value.id);
    for (const Value value : operands) step.operands.push_back(value.id);
    return code_.steps.size() - 1;
  }
  void land(size_t jump) { code_.steps[jump].target = code_.steps.size(); }

  void region(const simt::Region& region) {
    for (const simt::Instruction& instruction : region.body) {
      switch (instruction.op) {
        case Op::For: counted_loop(instruction); break;
        case Op::While: while_loop(instruction); break;
        case Op::If: branch(instruction); break;
        default: plain(instruction);
      }
    }
  }

  void plain(const simt::Instruction& instruction) {
    Step& step = code_.steps[add(Kind::Instruction, instruction.results, instruction.operands)];
    step.source = &instruction;
    const ir::Values& operands = instruction.operands;
    const int64_t attribute = instruction.attributes.empty() ? 0 : instruction.attributes[0];
    if (instruction.op == Op::Scalar || instruction.op == Op::SharedBase) {
      step.uniform = std::all_of(operands.begin(), operands.end(),
                                 [&](Value value) { return uniform_[value.id]; });
      uniform_[instruction.result().id] = step.uniform;
    }
    if (instruction.op == Op::Scalar && !operands.empty()) {
      step.evaluate = ir::evaluator(instruction.opcode, program_.type(operands.back()),
                                    program_.type(instruction.result()), attribute);
      invariant(step.evaluate != nullptr,
                "a per-thread instruction has operands of the wrong type");
    } else if (instruction.op == Op::Atomic) {
      step.evaluate = ir::atomic_evaluator(static_cast<ir::AtomicKind>(attribute),
                                           program_.type(instruction.result()));
    } else if (instruction.op == Op::LoadShared) {
      code_.shared_piece = std::min(code_.shared_piece, program_.bytes(instruction.results));
    } else if (instruction.op == Op::StoreShared) {
      code_.shared_piece =
          std::min(code_.shared_piece, program_.bytes(operands.list().drop_front(2)));
    } else if (instruction.op == Op::CopyAsync) {
      code_.shared_piece = std::min(code_.shared_piece, instruction.attributes[1]);
    }
  }

  void close_loop(size_t head, size_t exit) {
    code_.steps[add(Kind::Jump, {}, {})].target = head;
    loops_.emplace_back(head, code_.steps.size());
    land(exit);
  }

  void counted_loop(const simt::Instruction& loop) {
    const simt::Region& body = loop.regions[0];
    const Value counter = body.arguments[0];
    const Value left{values_++};
    const List<Value> carried = body.arguments.list().drop_front();
    uniform_[counter.id] = uniform_[loop.operands[0].id] && uniform_[loop.operands[2].id];
    add(Kind::Move, carried, loop.operands.list().drop_front(3));
    code_.steps[add(Kind::StartLoop, {counter, left}, loop.operands.list().first(3))].source =
        &loop;
    const size_t head = add(Kind::Branch, {}, {left});
    region(body);
    add(Kind::Move, carried, body.yields);
    code_.steps[add(Kind::NextRound, {counter, left}, {loop.operands[2]})].source = &loop;
    close_loop(head, head);
    add(Kind::Move, loop.results, carried);
  }

  void while_loop(const simt::Instruction& loop) {
    const simt::Region& test = loop.regions[0];
    const simt::Region& body = loop.regions[1];
    const size_t head = add(Kind::Move, test.arguments, loop.operands) + 1;
    region(test);
    const size_t exit = add(Kind::Branch, {}, test.yields);
    add(Kind::Move, body.arguments, test.arguments);
    region(body);
    add(Kind::Move, test.arguments, body.yields);
    close_loop(head, exit);
    add(Kind::Move, loop.results, test.arguments);
  }

  void branch(const simt::Instruction& branch) {
    size_t jump = add(Kind::Branch, {}, branch.operands);
    for (const simt::Region& side : branch.regions) {
      region(side);
      add(Kind::Move, branch.results, side.yields);
      land(std::exchange(jump, add(Kind::Jump, {}, {})));
    }
    land(jump);
  }

  /// The values that each step is the last to need.
  std::vector<std::vector<Register>> find_deaths() const {
    const size_t count = code_.steps.size();
    std::vector<size_t> first(values_, count);
    std::vector<size_t> last(values_);
    for (size_t i = 0; i < count; ++i) {
      for (const Register value : code_.steps[i].operands) last[value] = i;
      for (const Register value : code_.steps[i].results) {
        first[value] = std::min(first[value], i);
        last[value] = i;
      }
    }
    std::vector<std::vector<Register>> deaths(count);
    for (int32_t value = 0; value < values_; ++value) {
      // Inner loops come first. What enters a loop must last to its end.
      for (const auto& [head, end] : loops_) {
        if (first[value] < head && last[value] >= head && last[value] < end) last[value] = end - 1;
      }
      if (first[value] < count) deaths[last[value]].push_back(value);
    }
    return deaths;
  }

  void share_registers() {
    constexpr Register kNone = ~Register{0};
    const std::vector<std::vector<Register>> deaths = find_deaths();
    std::vector<Register> assigned(values_, kNone);
    std::vector<Register> spare;
    const auto assign = [&](Register& value) {
      if (assigned[value] == kNone) {
        if (spare.empty()) spare.push_back(code_.registers++);
        assigned[value] = spare.back();
        spare.pop_back();
      }
      value = assigned[value];
    };
    for (Register& parameter : code_.parameters) assign(parameter);
    for (size_t i = 0; i < code_.steps.size(); ++i) {
      for (Register& value : code_.steps[i].operands) assign(value);
      for (Register& value : code_.steps[i].results) assign(value);
      for (const Register value : deaths[i]) spare.push_back(assigned[value]);
    }
  }

  Code& code_;
  const simt::Program& program_;
  std::vector<bool> uniform_;
  int32_t values_;
  std::vector<std::pair<size_t, size_t>> loops_;  ///< The first step of each, and the one after it.
};

}  // namespace

Code::Code(const simt::Program& program) : program(program) { Decoder(*this).decode(); }

}  // namespace rushlight::simulator
