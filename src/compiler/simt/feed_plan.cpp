#include "rushlight/compiler/simt/feed_plan.h"

#include <algorithm>

#include "rushlight/compiler/simt/pairing.h"
#include "rushlight/ir/queries.h"

namespace rushlight::compiler::simt {
namespace {

using ir::Instruction;
using ir::Opcode;

/// These leave room for the maps.
constexpr size_t kMostParameters = 256;
/// Beyond this many registers of tiles, a thread needs more than a block with a feeder leaves it.
constexpr int64_t kFewTileRegisters = 128;
constexpr int64_t kVeryFewTileRegisters = 88;
constexpr int64_t kSmallestStoreBytes = 4096;

bool is_loop(const Instruction* instruction) { return ir::is_loop(instruction->opcode); }

void walk_within(const Instruction& outer, FunctionRef<void(const Instruction&)> visit) {
  visit(outer);
  for (const ir::Region& region : outer.regions) ir::walk(region, visit);
}

class Planner {
 public:
  Planner(FeedPlan& feed, const ir::Function& function, const Plan& plan, const Ambition& ambition)
      : feed_(feed), function_(function), plan_(plan), ambition_(ambition) {}

  void run() {
    survey(function_.body, nullptr);
    find_channels(function_.body);
    const auto repeats = [](const Channel& channel) {
      return std::any_of(channel.parents.begin(), channel.parents.end(), is_loop);
    };
    if (std::none_of(feed_.channels.begin(), feed_.channels.end(), repeats)) {
      feed_.channels.clear();
      feed_.boxes.clear();
      return;
    }
    for (Channel& channel : feed_.channels) {
      if (is_innermost(channel)) channel.slots = ambition_.stages;
      const auto loop = std::find_if(channel.parents.begin(), channel.parents.end(), is_loop);
      channel.end = loop != channel.parents.end() ? *loop : channel.last_use;
    }
    if (ambition_.stores != Ambition::Stores::ByThreads) find_stores();
    share_rings();
    for (const Channel& channel : feed_.channels) join_dots(channel);
    feed_.paired = pair_up(function_, plan_, feed_);
    // Only whole groups of warps can trade registers, and fewer warps have enough without.
    if (function_.options.warps < kGroupWarps) return;
    const int64_t registers = tile_registers();
    feed_.short_of_registers = registers > kFewTileRegisters;
    if (function_.options.warps == kGroupWarps)
      feed_.resident = registers <= kVeryFewTileRegisters ? 3 : 2;
  }

 private:
  void survey(const ir::Region& region, const Instruction* parent) {
    for (const Value argument : region.arguments) owners_[argument.id] = parent;
    for (const Instruction& instruction : region.body) {
      parents_[&instruction] = parent;
      for (const ir::Region& inner : instruction.regions) survey(inner, &instruction);
    }
  }

  std::vector<const Instruction*> parents_of(const Instruction& instruction) const {
    std::vector<const Instruction*> parents;
    for (const Instruction* at = parents_.at(&instruction); at != nullptr; at = parents_.at(at))
      parents.insert(parents.begin(), at);
    return parents;
  }

  const Instruction* loop_around(const Instruction& instruction) const {
    const std::vector<const Instruction*> parents = parents_of(instruction);
    const auto found = std::find_if(parents.rbegin(), parents.rend(), is_loop);
    return found == parents.rend() ? nullptr : *found;
  }

  /// Whether `load` gives the same if it is made at the start of the kernel.
  bool may_run_early(const Instruction& load) const {
    const std::vector<const Instruction*> parents = parents_of(load);
    const Instruction* top = parents.empty() ? &load : parents[0];
    bool may = true;
    for (const Instruction* before = function_.body.body.data(); before <= top; ++before) {
      walk_within(*before, [&](const Instruction& other) {
        may =
            may && !is_fence(other) && !(is_store(other.opcode) && plan_.may_overlap(load, other));
      });
    }
    return may;
  }

  /// The feeder and the other warps each make a scalar load, and must agree on it.
  bool is_never_written(const Instruction& load) const {
    bool never = may_run_early(load);
    ir::walk(function_.body, [&](const Instruction& other) {
      if (is_store(other.opcode) || other.opcode == Opcode::Atomic)
        never = never && !plan_.may_overlap(load, other);
    });
    return never;
  }

  // These three add to what the feeder runs, and return whether it can.

  bool need(List<Value> values) {
    return std::all_of(values.begin(), values.end(), [&](Value value) {
      if (feed_.needed[value.id]) return true;
      feed_.needed[value.id] = true;
      if (!function_.type(value).is_scalar()) return false;
      const Instruction* definition = plan_[value].definition;
      const Instruction* source = definition != nullptr ? definition : owners_.at(value.id);
      if (source == nullptr) return true;
      if (is_control_flow(source->opcode)) return need(*source) && need_carried(*source, value);
      const bool possible = source->opcode <= Opcode::MultipleOf ||
                            (source->opcode == Opcode::Load && is_never_written(*source));
      return possible && need(*source);
    });
  }

  bool need(const Instruction& instruction) {
    if (!feed_.feeder.insert(&instruction).second) return true;
    const Instruction* parent = parents_.at(&instruction);
    if (parent != nullptr && !need(*parent)) return false;
    if (instruction.opcode == Opcode::For) return need(instruction.operands.list().first(3));
    if (instruction.opcode == Opcode::While) return need(instruction.regions[0].yields);
    return need(instruction.operands);
  }

  /// `value` is a result of `control`, or an argument of one of its regions.
  bool need_carried(const Instruction& control, Value value) {
    const size_t count = control.results.size();
    for (size_t i = 0; i < count; ++i) {
      Values names{control.results[i]};
      Values sources{control.regions.back().yields[i]};
      if (control.opcode == Opcode::If) {
        sources.push_back(control.regions[0].yields[i]);
      } else {
        sources.push_back(control.operands.list().last(count)[i]);
        for (const ir::Region& part : control.regions)
          names.push_back(part.arguments.list().last(count)[i]);
      }
      if (std::find(names.begin(), names.end(), value) != names.end())
        return need(names) && need(sources);
    }
    return true;
  }

  bool adopt(const Instruction& access) {
    std::optional<BoxPlan> box = BoxPlan::of(function_, plan_, access);
    if (!box || feed_.boxes.size() == kMostTensorMaps) return false;
    if (is_load(access.opcode)) {
      auto before = std::pair(feed_.feeder, feed_.needed);
      if (!may_run_early(access) || !need(access)) {
        std::tie(feed_.feeder, feed_.needed) = std::move(before);
        return false;
      }
    } else if (feed_.in_pieces && loop_around(access) != nullptr &&
               !box->cut(plan_.layout(access.operands[1]), kPieceBytes)) {
      return false;
    }
    box->number = std::ssize(feed_.boxes);
    feed_.boxes.emplace(&access, std::move(*box));
    return true;
  }

  bool is_worth_feeding(const Instruction& load) const {
    if (plan_[load.result()].shared_uses > 0) return true;
    const Instruction* loop = loop_around(load);
    return ambition_.prefetches_all && loop != nullptr && has_dot(loop->regions.back());
  }

  /// Whether a dot within a later loop or branch reads `load`.
  bool is_held(const Instruction& load) const {
    bool held = false;
    ir::walk(function_.body, [&](const Instruction& dot) {
      held = held || (dot.opcode == Opcode::Dot && plan_.reads(dot, load.result()) &&
                      parents_.at(&dot) != parents_.at(&load));
    });
    return held;
  }

  void find_channels(const ir::Region& region) {
    std::vector<size_t> own;
    bool open = false;
    const Instruction* opener = nullptr;
    for (const Instruction& instruction : region.body) {
      if (instruction.opcode == Opcode::BlockLoad && is_worth_feeding(instruction) &&
          adopt(instruction)) {
        if (!std::exchange(open, true) ||
            is_held(instruction) != is_held(*feed_.channels.back().loads[0])) {
          own.push_back(feed_.channels.size());
          feed_.channels.push_back({.opener = std::exchange(opener, nullptr),
                                    .ring = own.back(),
                                    .parents = parents_of(instruction)});
        }
        feed_.channels.back().loads.push_back(&instruction);
        feed_.channels.back().last_use = &instruction;
        feed_.channels.back().read_by_threads |= !plan_[instruction.result()].is_only_shared();
      }
      if (instruction.opcode != Opcode::Dot && !is_control_flow(instruction.opcode)) continue;
      open = false;
      const size_t before = feed_.channels.size();
      walk_within(instruction, [&](const Instruction& dot) {
        for (const size_t number : own) {
          Channel& channel = feed_.channels[number];
          for (const Instruction* load : channel.loads) {
            if (dot.opcode != Opcode::Dot || !plan_.reads(dot, load->result())) continue;
            channel.last_use = &instruction;
            channel.read_by_threads |= plan_.dot(dot).unit != DotPlan::Unit::Group;
          }
        }
      });
      // The test of a While yields nothing but its answer, so it could not advance in a ring.
      if (instruction.opcode == Opcode::If) find_channels(instruction.regions[0]);
      if (!instruction.regions.empty()) find_channels(instruction.regions.back());
      if (instruction.opcode == Opcode::Dot) opener = &instruction;
      if (feed_.channels.size() > before) opener = nullptr;
    }
  }

  /// Whether its loop has no fed loop inside. Otherwise one slot is enough to be early.
  bool is_innermost(const Channel& channel) const {
    const Instruction* loop = loop_around(*channel.loads[0]);
    return loop != nullptr &&
           std::none_of(feed_.channels.begin(), feed_.channels.end(), [&](const Channel& other) {
             return loop_around(*other.loads[0]) != loop &&
                    std::find(other.parents.begin(), other.parents.end(), loop) !=
                        other.parents.end();
           });
  }

  /// Lends each loop's ring to one channel just outside it, which loads the same and is soon done.
  void share_rings() {
    const auto alike = [&](const Instruction* a, const Instruction* b) {
      return function_.type(a->result()) == function_.type(b->result()) &&
             feed_.boxes.at(a).inner == feed_.boxes.at(b).inner && plan_.may_overlap(*a, *b);
    };
    for (size_t i = 0; i < feed_.channels.size(); ++i) {
      const Channel& lender = feed_.channels[i];
      if (lender.slots == 1 || lender.ring != i) continue;
      for (Channel& other : feed_.channels) {
        if (other.slots == 1 &&
            List<const Instruction*>(lender.parents).drop_back() ==
                List<const Instruction*>(other.parents) &&
            is_loop(lender.parents.back()) && !spans_control_flow(other) &&
            std::equal(lender.loads.begin(), lender.loads.end(), other.loads.begin(),
                       other.loads.end(), alike)) {
          other.ring = i;
          other.slots = lender.slots;
          break;
        }
      }
    }
  }

  /// Whether one instruction can take the block of `left` and then that of `right` as its B.
  bool continues(const Instruction& left, const Instruction& right) const {
    const BoxPlan& a = feed_.boxes.at(&left);
    const BoxPlan& b = feed_.boxes.at(&right);
    // Either each column is one swizzled row, or the columns come in whole swizzled rows.
    return a.inner == b.inner && a.map.row_bytes() == b.map.row_bytes() &&
           a.layout.bytes() % kSwizzleBytes == 0 && (a.inner == 1 || a.map.box[0] == a.shape[0]);
  }

  /// Whether `dot` is a GroupMma on the block of `load`, with all the columns in each warp.
  bool spans(const Instruction& dot, const Instruction& load) const {
    return dot.opcode == Opcode::Dot && dot.operands[1] == load.result() &&
           plan_.dot(dot).unit == DotPlan::Unit::Group && !plan_.dot(dot).a_in_registers &&
           function_.type(dot.result()).shape[0] >= int64_t{16} * function_.options.warps;
  }

  /// Goes back from the channel's last load and its last dot.
  void join_dots(const Channel& channel) {
    const auto columns = [&](const Instruction* dot) {
      return function_.type(dot->result()).shape[1];
    };
    const Instruction* end = channel.last_use + 1;
    const Instruction* dot = channel.last_use;
    if (!spans(*dot, *channel.loads.back())) return;
    int64_t width = columns(dot);
    for (size_t load = channel.loads.size() - 1; load > 0; --load, --dot) {
      const Instruction* before = dot - 1;
      const auto adds_to_it = [&](const Instruction& later) {
        return later.operands[2] == before->result();
      };
      if (!spans(*before, *channel.loads[load - 1]) || before->operands[0] != dot->operands[0] ||
          before->attributes != dot->attributes || std::any_of(dot, end, adds_to_it)) {
        return;
      }
      width += columns(before);
      if (continues(*channel.loads[load - 1], *channel.loads[load]) &&
          width <= most_group_columns(function_.options.warps, true)) {
        feed_.joined.insert(dot);
      } else {
        width = columns(before);
      }
    }
  }

  static bool spans_control_flow(const Channel& channel) {
    return std::any_of(channel.loads[0], channel.last_use + 1,
                       [](const Instruction& at) { return is_control_flow(at.opcode); });
  }

  bool exclude_each_other(const Instruction& a, const Instruction& b) const {
    for (const Instruction* branch : parents_of(a)) {
      if (branch->opcode != Opcode::If) break;
      int sides = 0;
      for (const ir::Region& side : branch->regions) {
        bool found = false;
        ir::walk(side, [&](const Instruction& at) { found = found || &at == &a || &at == &b; });
        sides += static_cast<int>(found);
      }
      if (sides == 2) return true;
    }
    return false;
  }

  /// Whether nothing in the kernel could notice that `store` finishes late.
  bool may_run_late(const Instruction& store) const {
    bool may = true;
    ir::walk(function_.body, [&](const Instruction& other) {
      const bool accesses = &other != &store && (is_load(other.opcode) || is_store(other.opcode));
      may = may && !is_fence(other) &&
            !(accesses && plan_.may_overlap(store, other) && !exclude_each_other(store, other));
    });
    return may;
  }

  void find_stores() {
    feed_.in_pieces = ambition_.stores == Ambition::Stores::InPieces;
    ir::walk(function_.body, [&](const Instruction& store) {
      if (store.opcode != Opcode::BlockStore) return;
      const ir::Type& type = accessed_type(function_, store);
      if (type.count() * size_of(type.element) >= kSmallestStoreBytes && may_run_late(store) &&
          adopt(store)) {
        feed_.stores.emplace_back(&store, loop_around(store) != nullptr);
      }
    });
    const auto beside_the_first = [&](const auto& store) {
      const Instruction* parent = parents_.at(store.first);
      return parent != nullptr && parent->opcode == Opcode::For &&
             parent == parents_.at(feed_.stores[0].first);
    };
    if (!feed_.stores.empty() &&
        std::all_of(feed_.stores.begin(), feed_.stores.end(), beside_the_first)) {
      feed_.stores_between = std::ssize(feed_.stores) - 1;
    }
  }

  /// The most that any loop holds in each thread, of what it carries and what its dots give.
  int64_t tile_registers() const {
    int64_t most = 0;
    ir::walk(function_.body, [&](const Instruction& loop) {
      if (!is_loop(&loop)) return;
      const ir::Region& body = loop.regions.back();
      const auto size = [&](Value value) {
        return function_.type(value).count() * size_of(function_.type(value).element);
      };
      int64_t bytes = 0;
      for (const Value value : body.yields) bytes += size(value);
      // A result that is worked on needs about half as much again.
      for (const Instruction& dot : body.body) {
        if (dot.opcode == Opcode::Dot &&
            std::count(body.yields.begin(), body.yields.end(), dot.result()) == 0 &&
            std::count(body.arguments.begin(), body.arguments.end(), dot.operands[2]) == 0) {
          bytes += 3 * size(dot.result()) / 2;
        }
      }
      most = std::max(most, bytes / 4 / (function_.options.warps * int64_t{kWarpSize}));
    });
    return most;
  }

  FeedPlan& feed_;
  const ir::Function& function_;
  const Plan& plan_;
  const Ambition& ambition_;
  std::unordered_map<const Instruction*, const Instruction*> parents_;
  std::unordered_map<int32_t, const Instruction*> owners_;  ///< Of the arguments of regions.
};

}  // namespace

FeedPlan::FeedPlan(const ir::Function& function, const Plan& plan, const Target& target,
                   const Ambition& ambition)
    : needed(function.types.size()) {
  if (target.architecture == 90 && target.tensor_maps && ambition.stages > 1 &&
      function.options.warps <= 2 * kGroupWarps &&
      function.body.arguments.size() <= kMostParameters && has_dot(function.body)) {
    Planner(*this, function, plan, ambition).run();
  }
}

}  // namespace rushlight::compiler::simt
