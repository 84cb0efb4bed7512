#include "rushlight/compiler/simt/facts.h"

#include <algorithm>

namespace rushlight::compiler::simt {
namespace {

using ir::Opcode;

constexpr int64_t kLargestMultiple = int64_t{1} << 30;

int64_t divisor_of(int64_t value) {
  return int64_t{1} << std::countr_zero(static_cast<uint64_t>(value | kLargestMultiple));
}

int64_t wrapping_product(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

void forget(Facts& facts, size_t bit) {
  if (const auto step = facts.steps[bit])
    facts.multiple = std::min(facts.multiple, divisor_of(*step));
  facts.steps[bit].reset();
}

/// Keeps the steps that set distinct low bits of a `dtype`, and so cannot make it wrap.
Facts without_wrapping(Facts facts, DType dtype) {
  if (size_of(dtype) < 4)
    facts.multiple = std::min(facts.multiple, int64_t{1} << (8 * size_of(dtype) - 1));
  for (bool changed = true; changed;) {
    changed = false;
    int64_t seen = 0;
    for (size_t bit = 0; bit < facts.steps.size(); ++bit) {
      const int64_t step = facts.steps[bit].value_or(0);
      if (step == 0) continue;
      if (step == divisor_of(step) && step < facts.multiple && (seen & step) == 0) {
        seen |= step;
      } else {
        forget(facts, bit);
        changed = true;
      }
    }
  }
  return facts;
}

Facts scaled(Facts facts, int64_t factor) {
  for (auto& step : facts.steps) {
    if (step) step = wrapping_product(*step, factor);
  }
  facts.multiple = divisor_of(facts.multiple * divisor_of(factor));
  facts.constant.reset();
  return facts;
}

Facts sum(Facts a, Facts b) {
  for (size_t bit = 0; bit < a.steps.size(); ++bit) {
    const auto left = a.steps[bit];
    const auto right = b.steps[bit];
    if (left && right) {
      a.steps[bit] =
          static_cast<int64_t>(static_cast<uint64_t>(*left) + static_cast<uint64_t>(*right));
    } else {
      forget(a, bit);
      forget(b, bit);
    }
  }
  return {a.steps, std::min(a.multiple, b.multiple), {}, a.root};
}

/// What holds of a value that is one of the two.
Facts either(Facts a, Facts b) {
  for (size_t bit = 0; bit < a.steps.size(); ++bit) {
    if (a.steps[bit] != b.steps[bit]) {
      forget(a, bit);
      forget(b, bit);
    }
  }
  return {a.steps, std::min(a.multiple, b.multiple),
          a.constant == b.constant ? a.constant : std::nullopt,
          a.root == b.root ? a.root : Value{}};
}

class Finder {
 public:
  explicit Finder(const ir::Function& function)
      : function_(function), facts_(function.types.size()) {}

  std::vector<Facts> find() {
    for (const Value parameter : function_.body.arguments) {
      at(parameter) = unknown(parameter);
      at(parameter).root = parameter;
    }
    region(function_.body);
    return std::move(facts_);
  }

 private:
  Facts& at(Value value) { return facts_[value.id]; }

  Facts unknown(Value value) const {
    const ir::Type& type = function_.type(value);
    return {std::vector<std::optional<int64_t>>(log2_of(type.count())),
            type.pointer ? size_of(type.element) : 1};
  }

  void region(const ir::Region& region) {
    for (const ir::Instruction& instruction : region.body) {
      for (const Value result : instruction.results) at(result) = unknown(result);
      if (is_control_flow(instruction.opcode)) {
        control(instruction);
      } else if (instruction.results.size() == 1) {
        at(instruction.result()) = derive(instruction);
        at(instruction.result()).magnitude = magnitude(instruction);
        at(instruction.result()).is_count = is_count(instruction);
      }
    }
  }

  void control(const ir::Instruction& instruction) {
    const size_t count = instruction.results.size();
    const auto& regions = instruction.regions;
    if (instruction.opcode == Opcode::If) {
      for (const ir::Region& side : regions) region(side);
      for (size_t i = 0; i < count; ++i) {
        at(instruction.results[i]) = either(at(regions[0].yields[i]), at(regions[1].yields[i]));
      }
      return;
    }
    if (instruction.opcode == Opcode::For) {
      at(regions[0].arguments[0]).multiple =
          std::min(at(instruction.operands[0]).multiple, at(instruction.operands[2]).multiple);
      const bool rises =
          at(instruction.operands[0]).magnitude && at(instruction.operands[2]).magnitude;
      at(regions[0].arguments[0]).magnitude =
          rises ? std::optional(value_bits(instruction.operands[0])) : std::nullopt;
      at(regions[0].arguments[0]).is_count =
          at(instruction.operands[0]).is_count && at(instruction.operands[2]).is_count;
    }
    for (size_t i = 0; i < count; ++i) {
      at(instruction.results[i]) = at(instruction.operands.list().last(count)[i]);
    }
    for (bool changed = true; changed;) {
      for (const ir::Region& part : regions) {
        for (size_t i = 0; i < count; ++i) {
          at(part.arguments.list().last(count)[i]) = at(instruction.results[i]);
        }
        region(part);
      }
      changed = false;
      for (size_t i = 0; i < count; ++i) {
        Facts& carried = at(instruction.results[i]);
        const Facts before = std::exchange(carried, either(carried, at(regions.back().yields[i])));
        changed |= before != carried;
      }
    }
  }

  /// The bits of an integer's type, less its sign.
  int value_bits(Value value) const {
    const DType dtype = function_.type(value).element;
    return static_cast<int>(8 * size_of(dtype)) - static_cast<int>(is_signed(dtype));
  }

  std::optional<int> magnitude(const ir::Instruction& instruction) {
    constexpr int kUnknown = 128;
    const ir::Type& type = function_.type(instruction.result());
    if (type.pointer || !is_integer(type.element)) return std::nullopt;
    const auto of = [&](size_t i) {
      return at(instruction.operands[i]).magnitude.value_or(kUnknown);
    };
    int bits = kUnknown;
    switch (instruction.opcode) {
      case Opcode::Constant:
        bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(instruction.attributes[0])));
        break;
      case Opcode::ProgramId: bits = value_bits(instruction.result()); break;
      case Opcode::Convert:
      case Opcode::MultipleOf: bits = of(0); break;
      case Opcode::Max:
        bits = std::min(of(0), of(1)) == kUnknown ? kUnknown : value_bits(instruction.result());
        break;
      case Opcode::Add: bits = std::max(of(0), of(1)) + 1; break;
      case Opcode::Mul: bits = of(0) + of(1); break;
      default: break;
    }
    const int limit = value_bits(instruction.result());
    if (bits <= limit) return bits;
    return is_signed(type.element) ? std::nullopt : std::optional(limit);
  }

  bool is_count(const ir::Instruction& instruction) {
    const ir::Type& type = function_.type(instruction.result());
    if (type.pointer || !is_integer(type.element) || size_of(type.element) < 4) return false;
    const auto counts = [&](size_t i) { return at(instruction.operands[i]).is_count; };
    switch (instruction.opcode) {
      case Opcode::Arange:
      case Opcode::NumPrograms: return true;
      case Opcode::Add:
      case Opcode::Mul:
      case Opcode::Min: return counts(0) && counts(1);
      case Opcode::Div: return counts(0) && (counts(1) || !at(instruction.operands[1]).constant);
      case Opcode::Convert: {
        // An unsigned number counts even if it has wrapped, and would then turn negative.
        const DType from = function_.type(instruction.operands[0]).element;
        const bool keeps_sign = is_signed(from) || size_of(from) < size_of(type.element);
        return counts(0) && (keeps_sign || at(instruction.result()).magnitude);
      }
      case Opcode::Rem:
      case Opcode::MultipleOf:
      case Opcode::Broadcast:
      case Opcode::Reshape: return counts(0);
      default: return at(instruction.result()).magnitude.has_value();
    }
  }

  Facts derive(const ir::Instruction& instruction) {
    Facts result = unknown(instruction.result());
    switch (instruction.opcode) {
      case Opcode::Constant:
        std::fill(result.steps.begin(), result.steps.end(), 0);
        result.constant = instruction.attributes[0];
        result.multiple = divisor_of(instruction.attributes[0]);
        return result;
      case Opcode::Arange:
        for (size_t bit = 0; bit < result.steps.size(); ++bit)
          result.steps[bit] = int64_t{1} << bit;
        result.multiple = kLargestMultiple;
        return result;
      case Opcode::Broadcast:
      case Opcode::Reshape:
      case Opcode::Permute: {
        Facts moved = at(instruction.operands[0]);
        const BitMap map = BitMap::of(function_, instruction);
        std::fill(result.steps.begin(), result.steps.end(), 0);
        for (size_t bit = 0; bit < moved.steps.size(); ++bit) {
          result.steps[log2_of(map.images[bit])] = moved.steps[bit];
        }
        moved.steps = result.steps;
        return moved;
      }
      default: break;
    }
    if (!is_elementwise(instruction.opcode)) return result;
    for (size_t bit = 0; bit < result.steps.size(); ++bit) {
      const auto same = [&](Value operand) { return at(operand).steps[bit] == 0; };
      if (std::all_of(instruction.operands.begin(), instruction.operands.end(), same))
        result.steps[bit] = 0;
    }
    const ir::Type& type = function_.type(instruction.operands.back());
    return type.pointer || is_integer(type.element) ? arithmetic(instruction, result) : result;
  }

  /// `result` holds what is true of any elementwise instruction.
  Facts arithmetic(const ir::Instruction& instruction, Facts result) {
    const ir::Type& to = function_.type(instruction.result());
    const ir::Type& from = function_.type(instruction.operands.back());
    const Facts& a = at(instruction.operands[0]);
    const Facts& b = at(instruction.operands.back());
    switch (instruction.opcode) {
      case Opcode::Add: return sum(a, b);
      case Opcode::Sub: return sum(a, scaled(b, -1));
      case Opcode::Offset:
        return sum(a, scaled(size_of(from.element) == 8 ? b : without_wrapping(b, from.element),
                             size_of(to.element)));
      case Opcode::Mul:
        if (b.constant) return scaled(a, *b.constant);
        if (a.constant) return scaled(b, *a.constant);
        result.multiple = divisor_of(a.divisor() * b.divisor());
        return result;
      case Opcode::Shl:
        if (b.constant && *b.constant >= 0 && *b.constant < 8 * size_of(to.element) - 1) {
          return scaled(a, int64_t{1} << *b.constant);
        }
        return result;
      case Opcode::Min:
      case Opcode::Max: result.multiple = std::min(a.divisor(), b.divisor()); return result;
      case Opcode::Rem:
        if (a.is_count && b.constant != 0) return remainder(without_wrapping(a, from.element), b);
        result.multiple = std::min(a.divisor(), b.divisor());
        return result;
      case Opcode::Div:
        return a.is_count ? below(without_wrapping(a, from.element), b, result) : result;
      case Opcode::And: result.multiple = std::max(a.divisor(), b.divisor()); return result;
      case Opcode::Select:
        result.multiple = std::min(at(instruction.operands[1]).divisor(), b.divisor());
        return result;
      case Opcode::Convert:
        if (!is_integer(to.element)) return result;
        result = without_wrapping(without_wrapping(a, from.element), to.element);
        if (result.constant < 0 || result.constant > INT8_MAX) result.constant.reset();
        return result;
      case Opcode::Bitcast: return from.pointer && to.pointer ? a : result;
      case Opcode::MultipleOf:
        result = a;
        result.multiple = std::max(a.multiple, divisor_of(instruction.attributes[0]));
        return result;
      case Opcode::Lt:
      case Opcode::Ge: return below(without_wrapping(a, from.element), b, result);
      case Opcode::Gt:
      case Opcode::Le: return below(without_wrapping(b, from.element), a, result);
      default: return result;
    }
  }

  /// An aligned run of counts stays one, modulo a number that is aligned as well.
  static Facts remainder(Facts values, const Facts& modulus) {
    for (size_t bit = 0; bit < values.steps.size(); ++bit) {
      if (values.steps[bit] >= modulus.divisor() || modulus.steps[bit] != 0) forget(values, bit);
    }
    values.multiple = std::min(values.multiple, modulus.divisor());
    values.constant.reset();
    return values;
  }

  /// An aligned run of values is all below a limit that is aligned as well, or none of it is.
  static Facts below(const Facts& values, const Facts& limit, Facts result) {
    for (size_t bit = 0; bit < result.steps.size(); ++bit) {
      const auto step = values.steps[bit];
      if (step && *step < limit.divisor() && limit.steps[bit] == 0) result.steps[bit] = 0;
    }
    return result;
  }

  const ir::Function& function_;
  std::vector<Facts> facts_;
};

/// `first`, and then the other index bits of `shape` in row-major order.
BitList order_starting_with(List<Bits> first, IntList shape) {
  BitList order = first;
  order.append(each_bit(index_bits(shape) & ~merged(first)));
  return order;
}

Contiguity block_contiguity(const ir::Type& type, const std::vector<Facts>& facts,
                            const ir::BlockAccess& block) {
  const auto known = [&](Value value) -> const Facts& { return facts[value.id]; };
  const int64_t element_bytes = size_of(type.element);
  for (size_t dim = block.rank; dim-- > 0;) {
    if (known(block.strides[dim]).constant != 1 || type.shape[dim] == 1) continue;
    int64_t width =
        std::min({type.shape[dim], kVectorBytes / element_bytes,
                  known(block.base).multiple / element_bytes, known(block.offsets[dim]).multiple});
    for (size_t other = 0; other < block.rank; ++other) {
      if (other == dim) continue;
      const int64_t position = type.shape[other] == 1 ? known(block.offsets[other]).multiple : 1;
      width = std::min(width, known(block.strides[other]).multiple * position);
    }
    return {order_starting_with(each_bit(dimension_bits(type.shape, dim)), type.shape),
            log2_of(type.shape[dim]), log2_of(std::max<int64_t>(width, 1))};
  }
  return {order_starting_with({}, type.shape)};
}

Contiguity pointer_contiguity(const ir::Type& type, Facts pointers, const Facts& mask) {
  const int64_t element_bytes = size_of(type.element);
  BitList run;
  for (;;) {
    const auto next =
        std::find(pointers.steps.begin(), pointers.steps.end(), element_bytes << run.size());
    if (next == pointers.steps.end()) break;
    run.push_back(Bits{1} << (next - pointers.steps.begin()));
  }
  int vector = 0;
  for (const Bits bit : run) {
    pointers.steps[log2_of(bit)] = 0;
    const int64_t bytes = element_bytes << (vector + 1);
    if (bytes > std::min(kVectorBytes, pointers.divisor()) || mask.steps[log2_of(bit)] != 0) break;
    ++vector;
  }
  // What might wrap is no longer known to be consecutive, but most likely it is.
  for (size_t dim = 0; dim < type.shape.size() && !run.empty(); ++dim) {
    const Bits along = dimension_bits(type.shape, dim);
    if ((along & run.back()) != 0) run.append(each_bit(along & ~merged(run)));
  }
  return {order_starting_with(run, type.shape), static_cast<int>(run.size()), vector};
}

}  // namespace

int64_t Facts::divisor() const {
  int64_t result = multiple;
  for (const auto& step : steps) result = std::min(result, divisor_of(step.value_or(0)));
  return result;
}

std::vector<Facts> find_facts(const ir::Function& function) { return Finder(function).find(); }

const ir::Type& accessed_type(const ir::Function& function, const ir::Instruction& access) {
  return function.type(access.results.empty()
                           ? access.operands[access.opcode == Opcode::Store ? 2 : 1]
                           : access.result());
}

Contiguity contiguity(const ir::Function& function, const std::vector<Facts>& facts,
                      const ir::Instruction& access) {
  const ir::Type& type = accessed_type(function, access);
  if (access.opcode == Opcode::BlockLoad || access.opcode == Opcode::BlockStore) {
    return block_contiguity(type, facts, ir::BlockAccess(access));
  }
  Contiguity memory =
      pointer_contiguity(type, facts[access.operands[0].id], facts[access.operands[1].id]);
  if (access.opcode == Opcode::Atomic) memory.vector = 0;
  return memory;
}

}  // namespace rushlight::compiler::simt
