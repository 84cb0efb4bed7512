#include "rushlight/compiler/passes/record_faults.h"

#include "rushlight/compiler/passes/rewriter.h"
#include "rushlight/ir/control.h"
#include "rushlight/ir/idioms.h"

namespace rushlight::passes {

using namespace ir;

Function record_faults(const Function& function) {
  Tile claim;
  Tile record;
  Tile first;
  int64_t number = 0;
  return rewrite(function, [&](const Instruction& op, List<Tile> operands) -> std::optional<Tiles> {
    if (op.opcode != Opcode::Assert) return std::nullopt;
    if (++number == 1) {
      claim = pointer_parameter(u32);
      record = pointer_parameter(i64);
      first = parameter(i64);
    }
    const Tile failed = ~operands[0];
    when(is_any_set(failed), [&] {
      const Tile is_first = failed & (atomic(AtomicKind::Exchange, claim, 1, failed) == 0);
      store(record, first + number, is_first);
      for (size_t i = 1; i < operands.size(); ++i) store(record + i, operands[i], is_first);
    });
    return Tiles{};
  });
}

}  // namespace rushlight::passes
