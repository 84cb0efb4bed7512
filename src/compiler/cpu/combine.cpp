// Reduce and Scan.

#include <algorithm>
#include <bit>
#include <limits>

#include "rushlight/compiler/cpu/arithmetic.h"
#include "rushlight/compiler/cpu/assign.h"
#include "rushlight/compiler/cpu/instructions.h"
#include "rushlight/compiler/cpu/sweep.h"
#include "rushlight/compiler/llvm/elementwise.h"
#include "rushlight/ir/evaluate.h"
#include "rushlight/ir/queries.h"

namespace rushlight::compiler::cpu {
namespace {

using ir::Opcode;

/// Enough independent accumulators to hide the latency of a short body.
constexpr int64_t kAccumulators = 4;
constexpr int64_t kShortBody = 12;

/// Applies the region to scalars or vectors.
Values combine(Kernel& kernel, const ir::Instruction& instruction, const Values& left,
               const Values& right) {
  Values arguments = left;
  arguments.insert(arguments.end(), right.begin(), right.end());
  return evaluate(kernel.code, kernel.function, instruction.regions[0], arguments,
                  [&](ir::Value outer) { return kernel.scalar(outer); });
}

Values select_each(Code& code, const Value& condition, Values if_true, const Values& if_false) {
  for (size_t i = 0; i < if_true.size(); ++i) {
    if_true[i] = code.select(condition, if_true[i], if_false[i]);
  }
  return if_true;
}

std::optional<ir::Bits> identity(Opcode opcode, DType dtype) {
  if (is_float(dtype)) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    switch (opcode) {
      case Opcode::Add: return encode_float(-0.0, dtype);
      case Opcode::Min: return encode_float(kInfinity, dtype);
      case Opcode::Max: return encode_float(-kInfinity, dtype);
      case Opcode::MinNum:
      case Opcode::MaxNum: return encode_float(std::numeric_limits<double>::quiet_NaN(), dtype);
      default: return std::nullopt;
    }
  }
  const ir::Bits ones = ir::truncate_bits(~ir::Bits{0}, dtype);
  const ir::Bits largest = is_signed(dtype) ? ones >> 1 : ones;
  switch (opcode) {
    case Opcode::Add:
    case Opcode::Or: return 0;
    case Opcode::And: return ones;
    case Opcode::Min: return largest;
    case Opcode::Max: return ones ^ largest;
    default: return std::nullopt;
  }
}

/// A reduction along the dimension in which the vectors run.
class RowReduction {
 public:
  RowReduction(Kernel& kernel, const ir::Instruction& reduce, Sweep& sweep, int64_t size)
      : kernel_(kernel), code_(kernel.code), reduce_(reduce), sweep_(sweep), size_(size) {
    for (const ir::Value operand : reduce.operands) rows_.push_back(&sweep.row(operand));
  }

  Values run() {
    const DType dtype = kernel_.type(reduce_.result()).element;
    const std::optional<Opcode> opcode = ir::sole_opcode(reduce_.regions[0]);
    const std::optional<ir::Bits> start = opcode ? identity(*opcode, dtype) : std::nullopt;
    return opcode && start ? Values{from_identity(*opcode, dtype, *start)} : from_first_vector();
  }

 private:
  Values combined(const Values& left, const Values& right) {
    return combine(kernel_, reduce_, left, right);
  }

  Values across_lanes(Values vectors) {
    for (int64_t half = vectors[0].type.lanes / 2; half > 0; half /= 2) {
      Values parts[2];
      for (const int64_t side : {0, 1}) {
        Shape picks;
        for (int64_t lane = 0; lane < half; ++lane) picks.push_back(side * half + lane);
        for (const Value& vector : vectors) {
          parts[side].push_back(code_.shuffle(vector, llvm::poison(vector.type), picks));
        }
      }
      vectors = combined(parts[0], parts[1]);
    }
    for (Value& vector : vectors) vector = code_.extract(vector, llvm::int32(0));
    return vectors;
  }

  Values accumulate(Step& step, const Values& sums, Values& vectors) {
    for (const Row* row : rows_) vectors.push_back(step(*row));
    const Values next = combined(sums, vectors);
    const Value mask = size_ % step.lanes != 0 ? step.mask() : Value{};
    return mask ? select_each(code_, mask, next, sums) : next;
  }

  /// For any region. The vectors are no longer than the row, so the first is full.
  Values from_first_vector() {
    const int64_t lanes = code_.lanes_for(static_cast<int64_t>(std::bit_floor<uint64_t>(size_)));
    Values sums;
    for (const ir::Value operand : reduce_.operands) {
      sums.push_back(llvm::zero(Element(kernel_.type(operand)).in_register(lanes)));
    }
    return across_lanes(
        sweep_.run(size_, {.lanes = lanes}, sums, [&](Step& step, const Values& old) {
          Values vectors;
          const Values next = accumulate(step, old, vectors);
          return select_each(code_, (step.first <= 0).value(), vectors, next);
        }));
  }

  /// For a sum, or for an `opcode` that gives x when it combines x with x.
  Value from_identity(Opcode opcode, DType dtype, ir::Bits start) {
    const int64_t lanes = code_.lanes_for(size_);
    Sweep::Options options;
    while (options.unroll < kAccumulators && sweep_.weight() <= kShortBody &&
           size_ % (4 * options.unroll * lanes) == 0) {
      options.unroll *= 2;
    }
    if (!rows_[0]->settled.known() && size_ >= 8 * lanes) options.settled = rows_[0]->settled;

    // After the accumulators comes the latest vector.
    Values sums(options.unroll + 1, llvm::constant(dtype, start, lanes));
    sums = sweep_.run(size_, options, sums, [&](Step& step, Values state) {
      Values vectors;
      state[step.slot] = accumulate(step, {state[step.slot]}, vectors)[0];
      state.back() = vectors[0];
      return state;
    });
    for (int64_t half = options.unroll / 2; half > 0; half /= 2) {
      for (int64_t i = 0; i < half; ++i) sums[i] = combined({sums[i]}, {sums[i + half]})[0];
    }
    Value total = across_lanes({sums[0]})[0];
    if (!options.settled || opcode != Opcode::Add) return total;

    const Index skipped = size_ - sweep_.stop();
    const Value count = llvm::convert(code_, skipped.value(), DType::Int64, dtype);
    const Value rest = llvm::arithmetic(code_, Opcode::Mul, dtype,
                                        {code_.extract(sums.back(), llvm::int32(0)), count});
    const Value with_rest = combined({total}, {rest})[0];
    return code_.select((0 < skipped).value(), with_rest, total);
  }

  Kernel& kernel_;
  Code& code_;
  const ir::Instruction& reduce_;
  Sweep& sweep_;
  int64_t size_;
  std::vector<const Row*> rows_;
};

std::vector<View> result_buffers(Kernel& kernel, const ir::Instruction& instruction) {
  std::vector<View> buffers;
  for (const ir::Value result : instruction.results) {
    buffers.push_back(kernel.buffer(kernel.type(result), kernel.plan[result].last_read));
    kernel.bind(result, buffers.back());
  }
  return buffers;
}

/// Sets the rows of `results` at `position` to the operands' rows there, combined with the rows of
/// `results` at `previous` unless this is the `first`.
void combine_rows(Kernel& kernel, const ir::Instruction& instruction, Sweep& sweep,
                  const std::vector<Line>& previous, const std::vector<Line>& results,
                  const Flag& first, const Index& end) {
  Code& code = kernel.code;
  std::vector<const Row*> rows;
  for (const ir::Value operand : instruction.operands) rows.push_back(&sweep.row(operand));
  sweep.run(end, [&](Step& step) {
    Values left;
    Values right;
    for (size_t i = 0; i < rows.size(); ++i) {
      left.push_back(previous[i].read(code, step.first, step.lanes, false));
      right.push_back(step(*rows[i]));
    }
    const Values next =
        select_each(code, first.value(), right, combine(kernel, instruction, left, right));
    for (size_t i = 0; i < rows.size(); ++i) {
      results[i].write(code, step.first, next[i], !step.is_whole());
    }
  });
}

std::vector<Line> lines_of(Code& code, const std::vector<View>& views, const Indices& position,
                           int64_t dim) {
  std::vector<Line> lines;
  lines.reserve(views.size());
  for (const View& view : views) lines.emplace_back(code, view, position, dim);
  return lines;
}

/// Scans the buffers in place, a vector at a time. Within one, the reach of each lane doubles with
/// every round.
void scan_vectors(Kernel& kernel, const ir::Instruction& scan, const std::vector<View>& buffers,
                  Indices position, int64_t lanes) {
  Code& code = kernel.code;
  const int64_t axis = scan.attributes[0];
  const bool reverse = scan.attributes[1] != 0;
  const int64_t size = buffers[0].axes[axis].size;
  // `source` counts lanes in the scan's direction, those of `second` after those of `first`.
  const auto pick_lanes = [&](Values first, const Values& second, const auto& source) {
    const auto place = [&](int64_t lane) { return reverse ? lane ^ (lanes - 1) : lane; };
    Shape picks;
    for (int64_t lane = 0; lane < lanes; ++lane) picks.push_back(place(source(place(lane))));
    for (size_t i = 0; i < first.size(); ++i) first[i] = code.shuffle(first[i], second[i], picks);
    return first;
  };
  Values nothing;
  for (const View& buffer : buffers)
    nothing.push_back(llvm::zero(buffer.element.in_register(lanes)));
  code.loop({0, size}, lanes, nothing, [&](const Index& count, const Values& before) {
    position[axis] = reverse ? size - lanes - count : count;
    Values own;
    for (const View& buffer : buffers) {
      own.push_back(code.read(buffer.element, buffer.address(code, position), lanes));
    }
    for (int64_t reach = 1; reach < lanes; reach *= 2) {
      const Values earlier =
          pick_lanes(own, own, [&](int64_t lane) { return lane < reach ? lane : lane - reach; });
      own = pick_lanes(own, combine(kernel, scan, earlier, own),
                       [&](int64_t lane) { return lane < reach ? lane : lane + lanes; });
    }
    own = select_each(code, (count <= 0).value(), own, combine(kernel, scan, before, own));
    for (size_t i = 0; i < buffers.size(); ++i) {
      code.write(buffers[i].element, own[i], buffers[i].address(code, position));
    }
    return pick_lanes(own, own, [&](int64_t) { return lanes - 1; });
  });
}

/// Scans the buffers in place, one element at a time.
void scan_row(Kernel& kernel, const ir::Instruction& scan, const std::vector<View>& buffers,
              Indices position) {
  Code& code = kernel.code;
  const int64_t axis = scan.attributes[0];
  const int64_t size = buffers[0].axes[axis].size;
  const auto read_at = [&](const Index& count) {
    position[axis] = scan.attributes[1] != 0 ? size - 1 - count : count;
    Values values;
    for (const View& buffer : buffers) {
      values.push_back(code.read(buffer.element, buffer.address(code, position), 0));
    }
    return values;
  };
  code.loop({1, size}, 1, read_at(0), [&](const Index& count, const Values& before) {
    Values next = combine(kernel, scan, before, read_at(count));
    for (size_t i = 0; i < buffers.size(); ++i) {
      code.write(buffers[i].element, next[i], buffers[i].address(code, position));
    }
    return next;
  });
}

}  // namespace

void lower_reduce(Kernel& kernel, const ir::Instruction& reduce) {
  Code& code = kernel.code;
  const Shape& shape = kernel.type(reduce.operands[0]).shape;
  const int64_t axis = reduce.attributes[0];
  const int64_t dim = innermost(shape);
  Indices extents = kernel.extents(reduce.result());
  extents.insert(extents.begin() + axis, shape[axis]);

  std::vector<View> buffers;
  if (shape.size() > 1) buffers = result_buffers(kernel, reduce);
  for (View& buffer : buffers)
    buffer.axes.insert(buffer.axes.begin() + axis, {.size = shape[axis]});

  const Transposed transposed = transpose_inputs(kernel, reduce.operands, dim);
  code.nest(rows_of(extents, dim), {}, [&](const Indices& position, const Values&) {
    Sweep sweep(kernel, transposed, position, dim, shape[dim]);
    if (axis != dim) {
      const std::vector<Line> lines = lines_of(code, buffers, position, dim);
      combine_rows(kernel, reduce, sweep, lines, lines, position[axis] <= 0, extents[dim]);
      return Values{};
    }
    const Values totals = RowReduction(kernel, reduce, sweep, shape[dim]).run();
    for (size_t i = 0; i < totals.size(); ++i) {
      if (buffers.empty()) {
        kernel.bind(reduce.results[i], totals[i]);
      } else {
        code.write(buffers[i].element, totals[i], buffers[i].address(code, position));
      }
    }
    return Values{};
  });
}

void lower_scan(Kernel& kernel, const ir::Instruction& scan) {
  Code& code = kernel.code;
  const Shape& shape = kernel.type(scan.result()).shape;
  const int64_t axis = scan.attributes[0];
  const int64_t dim = innermost(shape);
  const Indices extents = kernel.extents(scan.result());
  const std::vector<View> buffers = result_buffers(kernel, scan);
  if (axis == dim) {
    for (size_t i = 0; i < buffers.size(); ++i)
      assign(kernel, buffers[i], scan.operands[i], extents);
    // f64 keeps its order, so that running sums of weights never fall and match PyTorch's.
    const int64_t lanes = code.lanes_for(shape[dim]);
    const bool serial =
        shape[dim] % lanes != 0 || lanes < 4 ||
        std::any_of(
            buffers.begin(), buffers.end(),
            [](const View& buffer) { return buffer.element.dtype == DType::Float64; });
    code.nest(rows_of(extents, dim), {}, [&](const Indices& position, const Values&) {
      serial ? scan_row(kernel, scan, buffers, position)
             : scan_vectors(kernel, scan, buffers, position, lanes);
      return Values{};
    });
    return;
  }
  const Transposed transposed = transpose_inputs(kernel, scan.operands, dim);
  code.nest(rows_of(extents, dim), {}, [&](const Indices& counters, const Values&) {
    const auto after = [&](const Index& count) {
      Indices position = counters;
      position[axis] = scan.attributes[1] != 0 ? shape[axis] - 1 - count : count;
      return position;
    };
    const Indices position = after(counters[axis]);
    const std::vector<Line> previous =
        lines_of(code, buffers, after(max(counters[axis] - 1, 0)), dim);
    const std::vector<Line> lines = lines_of(code, buffers, position, dim);
    Sweep sweep(kernel, transposed, position, dim, shape[dim]);
    combine_rows(kernel, scan, sweep, previous, lines, counters[axis] <= 0, extents[dim]);
    return Values{};
  });
}

}  // namespace rushlight::compiler::cpu
