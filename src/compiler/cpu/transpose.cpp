#include "rushlight/compiler/cpu/transpose.h"

#include <algorithm>

#include "rushlight/compiler/cpu/arithmetic.h"

namespace rushlight::compiler::cpu {
namespace {

/// x86 shuffles most cheaply within groups of four lanes.
constexpr int64_t kGroup = 4;

/// Applies one pattern of four lanes to each group; 4 to 7 are lanes of `b`.
Value shuffle_groups(Code& code, const Value& a, const Value& b, IntList pattern) {
  const int64_t lanes = a.type.lanes;
  Shape picks;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const int64_t pick = pattern[lane % kGroup];
    picks.push_back(lane - lane % kGroup + pick % kGroup + (pick < kGroup ? 0 : lanes));
  }
  return code.shuffle(a, b, picks);
}

/// The even (or odd) groups of `a`, followed by those of `b`.
Value alternate_groups(Code& code, const Value& a, const Value& b, int64_t odd) {
  Shape picks;
  for (int64_t lane = 0; lane < a.type.lanes; ++lane) {
    picks.push_back((lane / kGroup * 2 + odd) * kGroup + lane % kGroup);
  }
  return code.shuffle(a, b, picks);
}

Values turn(Code& code, Values rows) {
  const int64_t side = std::ssize(rows);
  for (int64_t i = 0; i < side; i += kGroup) {
    for (const int64_t half : {0, 2}) {
      const Value a = rows[i + half];
      const Value b = rows[i + half + 1];
      rows[i + half] = shuffle_groups(code, a, b, {0, 4, 1, 5});
      rows[i + half + 1] = shuffle_groups(code, a, b, {2, 6, 3, 7});
    }
    const Values mixed(rows.begin() + i, rows.begin() + i + kGroup);
    for (const int64_t half : {0, 1}) {
      rows[i + 2 * half] = shuffle_groups(code, mixed[half], mixed[half + 2], {0, 1, 4, 5});
      rows[i + 2 * half + 1] = shuffle_groups(code, mixed[half], mixed[half + 2], {2, 3, 6, 7});
    }
  }
  // Each square of four is now turned, and it remains to turn the square of those squares.
  for (int64_t reach = kGroup; reach < side; reach *= 2) {
    for (int64_t i = 0; i < side; ++i) {
      if ((i & reach) != 0) continue;
      const Value a = rows[i];
      rows[i] = alternate_groups(code, a, rows[i + reach], 0);
      rows[i + reach] = alternate_groups(code, a, rows[i + reach], 1);
    }
  }
  return rows;
}

class Transposition {
 public:
  Transposition(Code& code, const View& to, const View& from)
      : code_(code),
        to_(to),
        from_(from),
        along_(from.contiguous_axis()),
        across_(to.contiguous_axis()),
        side_(square_side(code, to.element)) {}

  void run(const Indices& extents) {
    std::vector<Interval> box;
    for (const Index& extent : extents) box.push_back({0, extent});
    box[along_] = box[across_] = {0, 1};
    code_.nest(box, {}, [&](Indices corner, const Values&) {
      code_.loop({0, extents[across_]}, side_, [&](const Index& row) {
        code_.loop({0, extents[along_]}, side_, [&](const Index& column) {
          corner[across_] = row;
          corner[along_] = column;
          move_square(corner);
        });
      });
      return Values{};
    });
  }

 private:
  Flag is_whole(const Indices& corner) const {
    Flag whole = from_.contains(corner);
    for (const int64_t i : {along_, across_}) {
      const Axis& axis = from_.axes[i];
      if (!axis.valid.is(axis.size) || axis.size % side_ != 0) {
        whole = whole & (corner[i] + side_ <= axis.valid.end);
      }
    }
    return whole;
  }

  /// Copies a square at the edge to the stack, with its padding. Gives its address and stride.
  Values copy_edge(const Indices& corner) {
    const Value square = code_.allocate(from_.element.in_memory(), side_ * side_);
    code_.loop({0, side_}, 1, [&](const Index& row) {
      Indices position = corner;
      position[across_] = corner[across_] + row;
      Line line(code_, from_, position, along_);
      line.valid.end = pick(position[across_] < from_.axes[across_].size, line.valid.end, 0);
      line.scratch = false;
      code_.write(from_.element, line.read(code_, corner[along_], side_, true),
                  code_.address(from_.element, square, row * side_));
    });
    return {square, llvm::int64(side_)};
  }

  void move_square(const Indices& corner) {
    const Values source = code_.choose(
        is_whole(corner),
        [&] { return Values{from_.address(code_, corner), from_.axes[across_].stride.value()}; },
        [&] { return copy_edge(corner); });
    Values rows;
    Value pointer = source[0];
    for (int64_t i = 0; i < side_; ++i) {
      rows.push_back(convert(code_, code_.read(from_.element, pointer, side_), from_.element.dtype,
                             to_.element.dtype));
      pointer = code_.address(from_.element, pointer, code_.index(source[1]));
    }
    // Shuffles of masks are slow, so those are turned as bytes.
    const Element moved = to_.element.in_register().element == "i1" ? DType::UInt8 : to_.element;
    for (Value& row : rows) row = code_.cast("zext", row, moved.in_memory(side_));
    pointer = to_.address(code_, corner);
    for (const Value& column : turn(code_, rows)) {
      code_.write(moved, column, pointer);
      pointer = code_.address(moved, pointer, to_.axes[along_].stride);
    }
  }

  Code& code_;
  const View& to_;
  const View& from_;
  int64_t along_;
  int64_t across_;
  int64_t side_;
};

}  // namespace

int64_t square_side(const Code& code, Element element) {
  return std::max(kGroup, code.target().vector_bytes / std::max<int64_t>(element.bytes(), 4));
}

bool wants_transposing(const View& view, int64_t axis) {
  const Axis& along = view.axes[axis];
  const int64_t contiguous = view.contiguous_axis();
  return along.size >= kGroup && !along.stride.is(0) && !along.stride.is(1) && contiguous >= 0 &&
         view.axes[contiguous].size >= kGroup;
}

void transpose(Code& code, const View& to, const View& from, const Indices& extents) {
  Transposition(code, to, from).run(extents);
}

}  // namespace rushlight::compiler::cpu
