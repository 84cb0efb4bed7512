#include "rushlight/compiler/simt/prune.h"

#include <algorithm>

namespace rushlight::compiler::simt {
namespace {

/// The lists whose last values are those that `control` carries.
template <class Control>
auto carrying_lists(Control& control) {
  SmallVector<decltype(&control.results), 8> lists{&control.results,
                                                   &control.regions.back().yields};
  if (control.op == Op::If) {
    lists.push_back(&control.regions[0].yields);
    return lists;
  }
  lists.push_back(&control.operands);
  for (auto& region : control.regions) lists.push_back(&region.arguments);
  return lists;
}

class Pruner {
 public:
  explicit Pruner(const Program& program)
      : used_(program.types.size()), sources_(program.types.size()) {
    walk(program.body, [&](const Instruction& instruction) { survey(instruction); });
    while (!waiting_.empty()) {
      const Value value = waiting_.back();
      waiting_.pop_back();
      if (used_[value.id]) continue;
      used_[value.id] = true;
      waiting_.append(sources_[value.id]);
    }
  }

  void sweep(Region& region) const {
    std::erase_if(region.body, [&](const Instruction& instruction) {
      return is_removable(instruction.op) &&
             std::none_of(instruction.results.begin(), instruction.results.end(),
                          [&](Value value) { return used_[value.id]; });
    });
    for (Instruction& instruction : region.body) {
      if (instruction.regions.empty()) continue;
      const Values results = instruction.results;
      for (Values* list : carrying_lists(instruction)) {
        Values kept = list->list().drop_back(results.size());
        for (size_t i = 0; i < results.size(); ++i) {
          if (used_[results[i].id]) kept.push_back(list->list().last(results.size())[i]);
        }
        *list = std::move(kept);
      }
      for (Region& inner : instruction.regions) sweep(inner);
    }
  }

 private:
  void survey(const Instruction& instruction) {
    const size_t count = instruction.results.size();
    if (is_removable(instruction.op)) {
      for (const Value result : instruction.results) sources_[result.id] = instruction.operands;
      return;
    }
    waiting_.append(instruction.operands.list().drop_back(instruction.is_loop() ? count : 0));
    if (instruction.regions.empty()) return;
    if (instruction.op == Op::While) waiting_.append(instruction.regions[0].yields);
    // A result stands for all the names of its carried value.
    for (size_t i = 0; i < count; ++i) {
      const Value result = instruction.results[i];
      for (const Values* list : carrying_lists(instruction))
        sources_[result.id].push_back(list->list().last(count)[i]);
      for (const Region& region : instruction.regions) {
        if (instruction.is_loop()) sources_[region.arguments.list().last(count)[i].id] = {result};
      }
    }
  }

  std::vector<bool> used_;
  std::vector<Values> sources_;  ///< What each value needs.
  Values waiting_;
};

}  // namespace

void prune(Program& program) { Pruner(program).sweep(program.body); }

}  // namespace rushlight::compiler::simt
