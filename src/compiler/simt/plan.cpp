#include "rushlight/compiler/simt/plan.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace rushlight::compiler::simt {
namespace {

using ir::Opcode;

/// Global memory moves in pieces of this size.
constexpr int64_t kSectorBytes = 32;

bool is_access(Opcode opcode) { return opcode >= Opcode::Load && opcode <= Opcode::BlockStore; }

bool can_recompute(Opcode opcode) {
  return opcode == Opcode::Constant || opcode == Opcode::Arange || is_elementwise(opcode) ||
         (opcode >= Opcode::Broadcast && opcode <= Opcode::Permute);
}

/// Whether accessing memory straight from `layout` beats changing the layout first.
bool suits(const Layout& layout, const Contiguity& memory, int64_t element_bytes, bool reading) {
  const Bits registers = merged(memory.order) & ~layout.covered();
  const bool repeated = std::popcount(layout.lanes()) < kLaneBits;
  if (repeated && (reading || std::popcount(registers) <= 2)) return true;
  // The cache merges the reads of one thread, but only a vector merges its writes.
  int run = static_cast<int>(memory.vector_bits(registers).size());
  const Bits together = layout.lanes() | (reading ? registers : 0);
  while (run < memory.consecutive && (memory.order[run] & together) != 0) ++run;
  return run == memory.consecutive || (element_bytes << run) >= kSectorBytes;
}

}  // namespace

bool has_dot(const ir::Region& region) {
  bool found = false;
  ir::walk(region, [&](const ir::Instruction& at) { found = found || at.opcode == Opcode::Dot; });
  return found;
}

Plan::Plan(const ir::Function& function, const Target& target)
    : function_(function),
      target_(target),
      thread_bits_(kLaneBits + log2_of(function.options.warps)),
      facts_(find_facts(function)),
      values_(function.types.size()),
      edges_(function.types.size()) {
  survey(function.body);
  std::vector<const ir::Instruction*> dots;
  bool by_rows = false;
  ir::walk(function.body, [&](const ir::Instruction& instruction) {
    connect(instruction);
    by_rows |= !dots.empty() &&
               (instruction.opcode == Opcode::Dot || instruction.opcode == Opcode::Reduce);
    if (instruction.opcode == Opcode::Dot) dots.push_back(&instruction);
  });

  std::vector<Value> accumulators;
  for (const ir::Instruction* dot : dots) {
    const ir::Type& a = function.type(dot->operands[0]);
    dots_[dot] = plan_dot({.m = a.shape[0],
                           .n = function.type(dot->result()).shape[1],
                           .k = a.shape[1],
                           .element = a.element,
                           .precision = static_cast<ir::DotPrecision>(dot->attributes[0]),
                           .m_contiguous = inner_dimension(dot->operands[0]) == 0,
                           .n_contiguous = inner_dimension(dot->operands[1]) == 1,
                           .by_rows = by_rows},
                          function.options.warps, target);
    values_[dot->result().id].layout = dots_[dot].result;
    accumulators.push_back(dot->result());
  }
  spread(accumulators);
  assign_rest();
  for (const ir::Instruction* dot : dots) place_operands(*dot);
}

void Plan::survey(const ir::Region& region) {
  for (const ir::Instruction& instruction : region.body) {
    bool recomputed = can_recompute(instruction.opcode);
    for (const Value operand : instruction.operands) {
      ++values_[operand.id].uses;
      recomputed =
          recomputed && (values_[operand.id].recomputed || function_.type(operand).count() == 1);
    }
    for (const Value result : instruction.results) {
      values_[result.id].definition = &instruction;
      values_[result.id].recomputed = recomputed && function_.type(result).count() > 1;
    }
    for (const ir::Region& inner : instruction.regions) survey(inner);
  }
  for (const Value value : region.yields) ++values_[value.id].uses;
}

void Plan::link(Value a, Value b) {
  if (function_.type(a).count() > 1) link(a, b, BitMap::identity(function_.type(a).shape));
}

void Plan::link(Value a, Value b, const BitMap& map) {
  edges_[a.id].push_back({b, map});
  edges_[b.id].push_back({a, map.inverse()});
}

// A layout says nothing of a larger tile, so it passes a Broadcast or a Reduce one way only.
void Plan::connect(const ir::Instruction& instruction) {
  const Values& operands = instruction.operands;
  const Values& results = instruction.results;
  switch (instruction.opcode) {
    case Opcode::Broadcast:
      edges_[results[0].id].push_back({operands[0], BitMap::of(function_, instruction).inverse()});
      return;
    case Opcode::Reshape:
    case Opcode::Permute:
    case Opcode::Join:
      for (const Value operand : operands)
        link(operand, results[0], BitMap::of(function_, instruction));
      return;
    case Opcode::Split:
      for (const Value half : results)
        link(half, operands[0], {each_bit(index_bits(function_.type(half).shape) << 1)});
      return;
    case Opcode::Gather:
    case Opcode::Dot: link(operands.back(), results[0]); return;
    case Opcode::Reduce: {
      const Shape& shape = function_.type(operands[0]).shape;
      const BitMap kept{
          each_bit(index_bits(shape) & ~dimension_bits(shape, instruction.attributes[0]))};
      for (const Value operand : operands) link(operand, operands[0]);
      for (const Value result : results) edges_[operands[0].id].push_back({result, kept.inverse()});
      return;
    }
    case Opcode::BlockLoad:
    case Opcode::BlockStore: return;
    case Opcode::For:
    case Opcode::While:
    case Opcode::If: connect_control(instruction); return;
    default: break;
  }
  Values all = results;
  all.append(operands);
  Value first;
  for (const Value value : all) {
    if ((*this)[value].recomputed) continue;
    if (first) link(first, value);
    first = first ? first : value;
  }
}

void Plan::connect_control(const ir::Instruction& instruction) {
  const size_t count = instruction.results.size();
  const auto carry = [&](List<Value> values) {
    for (size_t i = 0; i < count; ++i) link(values.last(count)[i], instruction.results[i]);
  };
  carry(instruction.regions.back().yields);
  if (instruction.opcode == Opcode::If) {
    carry(instruction.regions[0].yields);
    return;
  }
  carry(instruction.operands);
  for (const ir::Region& region : instruction.regions) carry(region.arguments);
}

void Plan::spread(std::vector<Value> from) {
  for (size_t next = 0; next < from.size(); ++next) {
    const Layout known = layout(from[next]);
    for (const Edge& edge : edges_[from[next].id]) {
      ValuePlan& to = values_[edge.to.id];
      if (to.recomputed || to.layout) continue;
      to.layout = known.mapped(edge.map);
      from.push_back(edge.to);
    }
  }
}

Value Plan::anchor(const ir::Instruction& access) const {
  if (!access.results.empty()) return access.result();
  if (access.opcode == Opcode::BlockStore) return access.operands[1];
  return (*this)[access.operands[2]].recomputed ? access.operands[0] : access.operands[2];
}

void Plan::assign_rest() {
  struct Seed {
    Value value;
    Layout layout;
  };
  std::multimap<std::tuple<int64_t, int64_t, int64_t>, Seed, std::greater<>> seeds;
  ir::walk(function_.body, [&](const ir::Instruction& access) {
    if (!is_access(access.opcode)) return;
    const ir::Type& type = accessed_type(function_, access);
    const Contiguity memory = contiguity(access);
    // Of two vector widths the one with fewer elements leaves no gaps between any lanes.
    const int64_t bytes = size_of(type.element);
    seeds.insert({{type.count(), memory.consecutive > 0 ? bytes << memory.vector : 0, bytes},
                  {anchor(access), coalesced(memory, thread_bits_)}});
  });
  for (Value value{0}; value.id < std::ssize(values_); ++value.id) {
    const int64_t count = function_.type(value).count();
    if (count > 1) seeds.insert({{count, -1, 0}, {value, layout(value)}});
  }
  for (const auto& [priority, seed] : seeds) {
    ValuePlan& plan = values_[seed.value.id];
    if (plan.recomputed || plan.layout) continue;
    plan.layout = seed.layout;
    spread({seed.value});
  }
}

void Plan::place_operands(const ir::Instruction& dot) {
  DotPlan& plan = dots_.at(&dot);
  const ValuePlan& a = (*this)[dot.operands[0]];
  const ir::Instruction* source = (*this)[unpermuted(dot.operands[0])].definition;
  const bool loaded = source != nullptr && is_load(source->opcode);
  plan.a_in_registers = !loaded && (a.recomputed || layout(dot.operands[0]).contains(plan.a));
  for (size_t i = plan.a_in_registers ? 1 : 0; i < 2; ++i) {
    // A transposed tile counts as one shared use of its source once it has no other kind.
    for (Value value = dot.operands[i];; value = (*this)[value].definition->operands[0]) {
      ValuePlan& operand = values_[value.id];
      if (++operand.shared_uses < operand.uses || value == unpermuted(value)) break;
    }
  }
}

bool Plan::uses(DotPlan::Unit unit) const {
  return std::any_of(dots_.begin(), dots_.end(),
                     [&](const auto& dot) { return dot.second.unit == unit; });
}

Contiguity Plan::contiguity(const ir::Instruction& access) const {
  return simt::contiguity(function_, facts_, access);
}

Layout Plan::access_layout(const ir::Instruction& access) const {
  const Contiguity memory = contiguity(access);
  const std::optional<Layout>& given = (*this)[anchor(access)].layout;
  const int64_t bytes = size_of(accessed_type(function_, access).element);
  // Atomics meet in the second-level cache, where their order matters little.
  const bool direct = given && (access.opcode == Opcode::Atomic ||
                                suits(*given, memory, bytes, is_load(access.opcode)));
  return direct ? *given : coalesced(memory, thread_bits_);
}

bool Plan::is_copyable(const ir::Instruction& load) const {
  if (!is_load(load.opcode) || target_.is_portable()) return false;
  const ir::Type& type = function_.type(load.result());
  const int per_thread = log2_of(type.count()) - thread_bits_;
  return type.rank() == 2 && per_thread >= 0 &&
         (size_of(type.element) << std::min(per_thread, copy_contiguity(load).vector)) >= 4 &&
         facts(load.operands[load.opcode == Opcode::Load ? 2 : 1]).constant == 0;
}

Contiguity Plan::copy_contiguity(const ir::Instruction& load) const {
  Contiguity memory = contiguity(load);
  const BitList row =
      each_bit(dimension_bits(function_.type(load.result()).shape, inner_dimension(load.result())));
  const auto* end = std::mismatch(row.begin(), row.end(), memory.order.begin()).first;
  memory.vector = std::min(memory.vector, static_cast<int>(end - row.begin()));
  return memory;
}

bool Plan::may_overlap(const ir::Instruction& a, const ir::Instruction& b) const {
  const Value left = facts(a.operands[0]).root;
  const Value right = facts(b.operands[0]).root;
  return !left || !right || left == right;
}

Layout Plan::layout(Value value) const {
  if (const auto& given = (*this)[value].layout) return *given;
  const Shape& shape = function_.type(value).shape;
  return coalesced({each_bit(index_bits(shape)), shape.empty() ? 0 : log2_of(shape.back())},
                   thread_bits_);
}

Value Plan::unpermuted(Value value) const {
  const ir::Instruction* definition = (*this)[value].definition;
  const bool permuted = definition != nullptr && definition->opcode == Opcode::Permute;
  return permuted ? unpermuted(definition->operands[0]) : value;
}

size_t Plan::inner_dimension(Value operand) const {
  const ir::Instruction* definition = (*this)[operand].definition;
  if (definition == nullptr) return 1;
  if (definition->opcode == Opcode::Permute) {
    return inner_dimension(definition->operands[0]) ^
           static_cast<size_t>(wrap_dim(definition->attributes[0], 2));
  }
  if (!is_load(definition->opcode)) return 1;
  const BitList order = contiguity(*definition).order;
  return order.empty() || (order[0] & dimension_bits(function_.type(operand).shape, 1)) != 0 ? 1
                                                                                             : 0;
}

}  // namespace rushlight::compiler::simt
