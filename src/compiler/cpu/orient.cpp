#include "rushlight/compiler/cpu/orient.h"

#include <bit>
#include <numeric>

#include "rushlight/compiler/cpu/plan.h"
#include "rushlight/compiler/passes/rewriter.h"
#include "rushlight/compiler/passes/simplify.h"

namespace rushlight::compiler::cpu {
namespace {

using ir::Opcode;

/// Shorter rows gain nothing from being transposed.
constexpr int64_t kShortest = 4;

static_assert(kMaxRank <= 64);

/// How a tile goes along each dimension, as one bit for each.
struct Course {
  uint64_t rises = 0;  ///< By 1 from each element to the next.
  uint64_t varies = ~uint64_t{0};
};

class Courses {
 public:
  explicit Courses(const ir::Function& function)
      : function_(function), courses_(function.types.size()) {
    ir::walk(function.body, [&](const ir::Instruction& op) {
      if (op.results.size() == 1) courses_[op.result().id] = derive(op);
    });
  }

  /// The dimension that `access` had better have last, or -1.
  int64_t better_dimension(const ir::Instruction& access) const {
    if (access.opcode < Opcode::Load || access.opcode > Opcode::Atomic) return -1;
    const Shape& shape = function_.type(access.operands[0]).shape;
    const uint64_t rises = courses_[access.operands[0].id].rises;
    if (rises == 0) return -1;
    const int64_t dim = 63 - std::countl_zero(rises);
    return dim != innermost(shape) && shape[dim] >= kShortest ? dim : -1;
  }

 private:
  Course derive(const ir::Instruction& op) const {
    if (op.opcode == Opcode::Arange) return {1, 1};
    if (is_rearrangement(op.opcode) && keeps_dimensions(function_, op)) {
      const Course from = courses_[op.operands[0].id];
      Course moved{0, 0};
      const Shape followed = followed_dimensions(function_, op);
      for (size_t i = 0; i < followed.size(); ++i) {
        if (followed[i] < 0) continue;
        moved.rises |= (from.rises >> i & 1) << followed[i];
        moved.varies |= (from.varies >> i & 1) << followed[i];
      }
      return moved;
    }
    if (!ir::is_elementwise(op.opcode)) return {};
    Course result{0, 0};
    for (const ir::Value operand : op.operands) result.varies |= courses_[operand.id].varies;
    const Course a = courses_[op.operands[0].id];
    const Course b = courses_[op.operands.back().id];
    const bool adds = op.opcode == Opcode::Add || op.opcode == Opcode::Offset;
    if (op.opcode == Opcode::Convert || op.opcode == Opcode::MultipleOf) result.rises = a.rises;
    if (adds || op.opcode == Opcode::Sub) result.rises = a.rises & ~b.varies;
    if (adds) result.rises |= b.rises & ~a.varies;
    return result;
  }

  const ir::Function& function_;
  std::vector<Course> courses_;
};

}  // namespace

ir::Function orient_accesses(ir::Function function) {
  const Courses courses(function);
  bool any = false;
  ir::walk(function.body,
           [&](const ir::Instruction& op) { any |= courses.better_dimension(op) >= 0; });
  if (!any) return function;
  return passes::simplify(passes::rewrite(
      function,
      [&](const ir::Instruction& op, List<ir::Tile> operands) -> std::optional<ir::Tiles> {
        const int64_t dim = courses.better_dimension(op);
        if (dim < 0) return std::nullopt;
        Shape order(operands[0].shape().size());
        std::iota(order.begin(), order.end(), 0);
        std::swap(order[dim], order.back());
        ir::Tiles turned;
        for (const ir::Tile& operand : operands) turned.push_back(operand.permute(order));
        if (op.opcode != Opcode::Store) {
          return ir::Tiles{
              ir::emit(op.opcode, turned[2].type(), turned, op.attributes).permute(order)};
        }
        ir::store(turned[0], turned[2], turned[1]);
        return ir::Tiles{};
      }));
}

}  // namespace rushlight::compiler::cpu
