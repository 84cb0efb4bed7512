#include "rushlight/compiler/simt/pipeline.h"

namespace rushlight::compiler::simt {
namespace {

using Scope = Emitter::Scope;

/// The tiles that a control-flow instruction carries, each kept in the layout of its result.
class Carried {
 public:
  Carried(Lowering& lowering, const ir::Instruction& instruction)
      : lowering_(lowering), results_(instruction.results) {}

  /// The registers of the last values of `tiles`, one tile after another.
  Values flatten(List<Value> tiles) const {
    Values registers;
    for (size_t i = 0; i < results_.size(); ++i) {
      const Fragment tile =
          lowering_.expanded(tiles.last(results_.size())[i], lowering_.plan.layout(results_[i]));
      registers.append(is_packed(results_[i], tile) ? lowering_.emit.to_words(tile.values)
                                                    : Values(tile.values));
    }
    return registers;
  }

  /// The inverse of `flatten`.
  void bind(List<Value> tiles, List<Value> registers) const {
    for (size_t i = 0; i < results_.size(); ++i) {
      const Layout layout = lowering_.plan.layout(results_[i]);
      Fragment tile(layout, lowering_.bits(results_[i]) & ~layout.covered());
      const bool packed = is_packed(results_[i], tile);
      const List<Value> own = registers.first(tile.values.size() / (packed ? 2 : 1));
      registers = registers.drop_front(own.size());
      tile.scatter(
          0, indices(tile.registers),
          packed ? lowering_.emit.from_words(own, lowering_.dtype(results_[i])) : Values(own));
      lowering_.define(tiles.last(results_.size())[i], std::move(tile));
    }
  }

 private:
  /// 16-bit floats travel in pairs, as memory and tensor cores take them.
  bool is_packed(Value result, const Fragment& tile) const {
    const DType dtype = lowering_.dtype(result);
    return is_float(dtype) && size_of(dtype) == 2 && tile.registers != 0;
  }

  Lowering& lowering_;
  List<Value> results_;
};

void lower_for(Lowering& lowering, const ir::Instruction& loop) {
  Emitter& emit = lowering.emit;
  const ir::Region& body = loop.regions[0];
  const Carried carried(lowering, loop);
  Values operands;
  for (const Value bound : loop.operands.list().first(3))
    operands.push_back(lowering.scalar(bound));
  operands.append(carried.flatten(loop.operands));
  Pipeline pipeline(lowering, loop);
  if (pipeline.active()) {
    operands.push_back(pipeline.fill());
  } else {
    lowering.finish_copies();
  }

  // The step stands in for the counter, which has its type.
  const std::vector<DType> types = emit.types_of(operands.list().drop_front(2));
  std::vector<Region> regions;
  regions.push_back(lowering.in_region(Scope::Loop, types, [&](const Values& arguments) {
    lowering.define(body.arguments[0], Fragment(arguments[0]));
    carried.bind(body.arguments, arguments.list().drop_front());
    Value next_slot;
    if (pipeline.active()) {
      next_slot = pipeline.lower_round(arguments[0], arguments.back());
    } else {
      lowering.lower(body.body);
    }
    lowering.finish_dots();
    Values yields = carried.flatten(body.yields);
    if (next_slot) yields.push_back(next_slot);
    return yields;
  }));
  carried.bind(loop.results, emit.append(Op::For, List<DType>(types).drop_front(), operands, {},
                                         std::move(regions)));
  if (pipeline.active()) pipeline.drain();
}

void lower_while(Lowering& lowering, const ir::Instruction& loop) {
  const Carried carried(lowering, loop);
  const Values operands = carried.flatten(loop.operands);
  const std::vector<DType> types = lowering.emit.types_of(operands);
  std::vector<Region> regions;
  for (const ir::Region& part : loop.regions) {
    regions.push_back(lowering.in_region(Scope::Loop, types, [&](const Values& arguments) {
      carried.bind(part.arguments, arguments);
      lowering.lower(part.body);
      lowering.finish_dots();
      return regions.empty() ? Values{lowering.scalar(part.yields[0])}
                             : carried.flatten(part.yields);
    }));
  }
  carried.bind(loop.results,
               lowering.emit.append(Op::While, types, operands, {}, std::move(regions)));
}

void lower_if(Lowering& lowering, const ir::Instruction& branch) {
  const Carried carried(lowering, branch);
  std::vector<Region> regions;
  for (const ir::Region& side : branch.regions) {
    regions.push_back(lowering.in_region(Scope::Branch, {}, [&](const Values&) {
      lowering.lower(side.body);
      lowering.finish_dots();
      return carried.flatten(side.yields);
    }));
  }
  const std::vector<DType> types = lowering.emit.types_of(regions[0].yields);
  carried.bind(branch.results,
               lowering.emit.append(Op::If, types, {lowering.scalar(branch.operands[0])}, {},
                                    std::move(regions)));
}

}  // namespace

void lower_control(Lowering& lowering, const ir::Instruction& instruction) {
  lowering.finish_dots();
  switch (instruction.opcode) {
    case ir::Opcode::For: return lower_for(lowering, instruction);
    case ir::Opcode::While: return lower_while(lowering, instruction);
    default: return lower_if(lowering, instruction);
  }
}

}  // namespace rushlight::compiler::simt
