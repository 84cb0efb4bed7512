#include "rushlight/compiler/simt/synchronize.h"

#include <algorithm>

namespace rushlight::compiler::simt {
namespace {

using Kind = Touch::Kind;

Touch touch_of(const Instruction& instruction) {
  const auto& values = instruction.attributes;
  return {static_cast<Kind>(values[0]), values[1], values[2]};
}

bool is_shared(const Touch& touch) { return touch.kind <= Kind::WriteShared; }

struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  bool overlaps(const Span& other) const { return begin < other.end && other.begin < end; }
};

class Synchronizer {
 public:
  explicit Synchronizer(List<Buffer> buffers)
      : buffers_(buffers), lives_(buffers.size()), places_(buffers.size()) {}

  void run(Program& program) {
    find_lives(program.body);
    program.shared_bytes = place_buffers();
    Pending pending;
    add_barriers(program.body, pending);
    finish(program.body);
  }

 private:
  /// What was touched since the last barrier.
  using Pending = std::vector<Touch>;

  void find_lives(const Region& region) {
    for (const Instruction& instruction : region.body) {
      const int64_t start = ++clock_;
      if (instruction.op == Op::Touch && is_shared(touch_of(instruction))) {
        Span& life = lives_[touch_of(instruction).object];
        life = {life.begin > 0 ? life.begin : start, start + 1};
      }
      for (const Region& inner : instruction.regions) find_lives(inner);
      if (!instruction.is_loop()) continue;
      // What a loop takes from outside, its next round needs too.
      for (Span& life : lives_) {
        if (life.begin < start && life.end > start) life.end = clock_ + 1;
      }
    }
  }

  int64_t place_buffers() {
    int64_t total = 0;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      Span place{0, buffers_[i].bytes};
      for (size_t other = 0; other < i;) {
        if (lives_[i].overlaps(lives_[other]) && place.overlaps(places_[other])) {
          const int64_t begin = round_up(places_[other].end, buffers_[i].alignment);
          place = {begin, begin + buffers_[i].bytes};
          other = 0;
        } else {
          ++other;
        }
      }
      places_[i] = place;
      total = std::max(total, place.end);
    }
    return total;
  }

  bool conflicts(const Touch& earlier, const Touch& later) const {
    if (is_shared(earlier) != is_shared(later)) return false;
    if (is_shared(later)) {
      return (earlier.kind == Kind::WriteShared || later.kind == Kind::WriteShared) &&
             places_[earlier.object].overlaps(places_[later.object]);
    }
    if (earlier.kind == Kind::Atomic || later.kind == Kind::Atomic) return true;
    if (earlier.kind == Kind::ReadGlobal) {
      // Two parameters may be one array, which a kernel then updates in place.
      return later.kind == Kind::WriteGlobal &&
             (earlier.owner == 0 || earlier.owner != later.owner);
    }
    return earlier.object == later.object || earlier.object < 0 || later.object < 0;
  }

  static void merge(Pending& into, const Pending& other) {
    for (const Touch& touch : other) {
      if (std::find(into.begin(), into.end(), touch) == into.end()) into.push_back(touch);
    }
  }

  void add_barriers(Region& region, Pending& pending) const {
    // Accesses that have been announced but not begun, which a barrier here does not yet cover.
    Pending announced;
    for (size_t i = 0; i < region.body.size(); ++i) {
      Instruction& instruction = region.body[i];
      if (instruction.op > Op::Mma && instruction.op != Op::Touch && instruction.op != Op::Barrier)
        announced.clear();
      if (instruction.op == Op::Barrier) {
        pending = announced;
      } else if (instruction.op == Op::Touch) {
        const Touch touch = touch_of(instruction);
        if (std::any_of(pending.begin(), pending.end(),
                        [&](const Touch& t) { return conflicts(t, touch); })) {
          region.body.insert(region.body.begin() + static_cast<int64_t>(i++), {Op::Barrier});
          pending = announced;
        }
        announced.push_back(touch);
        merge(pending, announced);
      } else if (instruction.op == Op::If) {
        Pending otherwise = pending;
        add_barriers(instruction.regions[0], pending);
        add_barriers(instruction.regions[1], otherwise);
        merge(pending, otherwise);
      } else if (instruction.is_loop()) {
        add_loop_barriers(instruction, pending);
      }
    }
  }

  /// The second round meets what the first left pending.
  void add_loop_barriers(Instruction& loop, Pending& pending) const {
    Pending leaving = pending;
    for (int round = 0; round < 2; ++round) {
      Pending inside = pending;
      for (Region& part : loop.regions) {
        add_barriers(part, inside);
        merge(leaving, inside);
      }
      merge(pending, inside);
    }
    pending = std::move(leaving);
  }

  void finish(Region& region) const {
    std::erase_if(region.body,
                  [](const Instruction& instruction) { return instruction.op == Op::Touch; });
    for (Instruction& instruction : region.body) {
      if (instruction.op == Op::SharedBase)
        instruction.attributes[0] = places_[instruction.attributes[0]].begin;
      for (Region& inner : instruction.regions) finish(inner);
    }
  }

  List<Buffer> buffers_;
  std::vector<Span> lives_;   ///< In instructions.
  std::vector<Span> places_;  ///< In bytes.
  int64_t clock_ = 0;
};

}  // namespace

void Touch::emit(Emitter& emitter) const {
  emitter.append(Op::Touch, {}, {}, {static_cast<int64_t>(kind), object, owner});
}

void synchronize(Program& program, List<Buffer> buffers) { Synchronizer(buffers).run(program); }

}  // namespace rushlight::compiler::simt
