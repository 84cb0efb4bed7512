#include "support/random_program.h"

#include <algorithm>
#include <deque>

#include "rushlight/ir/array.h"
#include "rushlight/ir/builder.h"
#include "rushlight/ir/control.h"
#include "support/random.h"

// Where the IR leaves a choice, the programs make it harmless. Sums and dots are of small integers.
// Adding +0 settles the sign of a zero. No NaN is reinterpreted. Results of Math are only stored.
// Each store has a buffer of its own, with a part for every program and round of a loop.

namespace rushlight::test {
namespace {

using namespace ir;

constexpr int kMaxDepth = 3;
constexpr int64_t kMaxTrips = 3;
constexpr size_t kMaxTileRank = 4;

class Generator {
 public:
  Generator(uint64_t seed, const Features& features)
      : random_(seed),
        features_(features),
        steps_left_(features.steps),
        builder_(format("random_{}", seed),
                 {.warps = random_.pick({1, 2, 4, 4, 8}), .stages = random_.pick({1, 2, 3})}) {}

  Program run() {
    const Grid grid{random_.between(1, 3), random_.pick({1, 1, 2}), random_.pick({1, 1, 1, 2})};
    part_ = (program_id(2) * num_programs(1) + program_id(1)) * num_programs(0) + program_id(0);
    parts_ = grid.count();
    for (int i = 0; i < 3; ++i) shapes_.push_back(new_shape());
    block(features_.steps);
    return {builder_.finish(), grid, std::move(arguments_)};
  }

 private:
  struct Available {
    Tile tile;
    bool used = false;
  };

  // Types and shapes.

  DType integer_type() {
    using enum DType;
    return random_.pick(
        {UInt8, Int8, Int16, UInt16, Int32, Int32, Int32, UInt32, Int64, Int64, UInt64});
  }

  DType float_type() {
    using enum DType;
    if (!features_.narrow_floats || random_.one_in(2)) return random_.pick({f32, f32, f32, f64});
    return random_.pick({Float16, Float16, BFloat16, BFloat16, Float8E4M3FN, Float8E5M2});
  }

  DType any_type() {
    if (random_.one_in(12)) return i1;
    return random_.one_in(2) ? float_type() : integer_type();
  }

  int64_t size_up_to(int64_t most) {
    int64_t size = int64_t{1} << random_.below(9);
    if (features_.ragged_shapes && random_.one_in(2)) size = random_.between(1, 70);
    while (size > most) size /= 2;
    return size;
  }

  Shape new_shape() {
    Shape shape;
    for (int rank = random_.pick({1, 1, 2, 2, 2, 3}); rank > 0; --rank) {
      shape.insert_at(random_.below(1 + std::ssize(shape)),
                      size_up_to(features_.max_elements / product(shape)));
    }
    return shape;
  }

  Shape tile_shape() {
    if (!pool_.empty() && !random_.one_in(4)) {
      Shape shape = recent().tile.shape();
      if (!shape.empty()) return shape;
    }
    return random_.pick_from(shapes_);
  }

  Shape any_shape() { return random_.one_in(8) ? Shape{} : tile_shape(); }
  int64_t axis_of(const Shape& shape) { return random_.below(std::ssize(shape)); }

  // Parameters.

  Tile scalar_parameter(DType dtype, Bits bits) {
    arguments_.push_back({.scalar = truncate_bits(bits, dtype)});
    return parameter(dtype);
  }

  /// A number that the compiler may or may not get to see.
  Tile number(int64_t value, DType dtype = i32) {
    return random_.one_in(2) ? full({}, value, dtype) : scalar_parameter(dtype, value);
  }

  /// Its elements are arbitrary, or else small integers.
  Tile input(DType dtype, int64_t count, bool small = false) {
    std::string bytes(count * size_of(dtype), '\0');
    const Evaluator convert = evaluator(Opcode::Convert, i64, dtype);
    for (int64_t i = 0; i < count; ++i) {
      const Bits bits = small ? convert(random_.between(-4, 3), 0, 0) : random_.element(dtype);
      store_bits(&bytes[i * size_of(dtype)], bits, dtype);
    }
    arguments_.push_back({.bytes = std::move(bytes)});
    return pointer_parameter(dtype);
  }

  /// Room for `count` elements that only this round of this program touches, with gaps around it.
  Tile output(DType dtype, int64_t count, int ulps = 0) {
    const int64_t gap = random_.pick({0, 1, 16});
    arguments_.push_back(
        {.bytes = std::string((parts_ * (count + gap) + gap) * size_of(dtype), '\1'),
         .ulps = ulps});
    return pointer_parameter(dtype) + (part_ * (count + gap) + gap);
  }

  // Operands.

  Available& recent() {
    const int64_t count = std::ssize(pool_);
    return pool_[count - 1 -
                 random_.below(random_.one_in(3) ? count : std::min<int64_t>(count, 3))];
  }

  void offer(const Tile& tile) { pool_.push_back({tile}); }

  Tile constant(DType dtype) {
    if (random_.one_in(2)) return full({}, random_.pick({0, 1, -1, 2}), dtype);
    return emit(Opcode::Constant, {dtype}, {}, {static_cast<int64_t>(random_.element(dtype))});
  }

  static bool broadcasts_to(const Shape& from, const Shape& to) {
    const auto fits = [](int64_t a, int64_t b) { return a == 1 || a == b; };
    return from.size() <= to.size() &&
           std::equal(from.begin(), from.end(), to.end() - from.size(), fits);
  }

  /// An earlier result if one fits, or else something new.
  Tile operand(const Shape& shape, DType dtype) {
    for (int tries = pool_.empty() ? 0 : 3; tries > 0; --tries) {
      Available& earlier = recent();
      if (!broadcasts_to(earlier.tile.shape(), shape) || (earlier.used && random_.one_in(2)))
        continue;
      earlier.used = true;
      return earlier.tile.to(dtype).broadcast(shape);
    }
    switch (random_.below(10)) {
      case 0:
      case 1: return constant(dtype).broadcast(shape);
      case 2: return scalar_parameter(dtype, random_.element(dtype)).broadcast(shape);
      case 3: return (positions(shape) - part_).to(dtype);
      default: return loaded(shape, dtype);
    }
  }

  /// Prefers the type that an earlier result already has.
  Tile operand(const Shape& shape) {
    return operand(shape, pool_.empty() || random_.one_in(3) ? any_type() : recent().tile.dtype());
  }

  /// Integers from -4 to 3, whose sums and products are exact in any order.
  Tile small(const Shape& shape, DType dtype) {
    if (random_.one_in(2)) return loaded(shape, dtype, true);
    return ((operand(shape, i32) & 7) - 4).to(dtype);
  }

  static Tile settled(const Tile& x) { return is_float(x.dtype()) ? x + 0.0 : x; }

  static Tile along(const Shape& shape, int64_t axis) {
    Shape line(shape.size(), 1);
    line[axis] = shape[axis];
    return arange(shape[axis]).reshape(line);
  }

  /// Numbers the elements in row-major order.
  Tile positions(const Shape& shape) {
    if (shape.empty()) return full({}, 0, i32);
    if (random_.one_in(4)) return arange(product(shape)).reshape(shape);
    Tile sum = along(shape, 0);
    for (int64_t axis = 1; axis < std::ssize(shape); ++axis)
      sum = sum * shape[axis] + along(shape, axis);
    return sum;
  }

  Tile mask(const Shape& shape) {
    if (random_.one_in(3)) return full(shape, true, i1);
    if (shape.empty() || random_.one_in(4))
      return load(input(i1, product(shape)) + positions(shape));
    const int64_t axis = axis_of(shape);
    return (along(shape, axis) < number(random_.between(0, shape[axis] + 1))).broadcast(shape);
  }

  // Memory.

  /// An array that overlaps a block of `shape` at `offsets` in part, in whole or not at all.
  struct Window {
    Array array;
    std::vector<Operand> offsets;
  };

  Window window(const Shape& shape, FunctionRef<Tile(int64_t count)> memory) {
    const auto rank = std::ssize(shape);
    Window window{.array = {.sizes = Tiles(rank), .strides = Tiles(rank)}};
    const bool column_major = random_.one_in(4);
    int64_t span = random_.pick({1, 1, 1, 1, 2});
    for (int64_t i = 0; i < rank; ++i) {
      const int64_t axis = column_major ? i : rank - 1 - i;
      const bool whole = random_.one_in(2);
      const int64_t size = whole ? shape[axis] : random_.between(shape[axis] / 2, shape[axis] + 2);
      window.array.sizes[axis] = number(size, i64);
      window.array.strides[axis] = number(span, i64);
      span = span * std::max<int64_t>(size, 1) + random_.pick({0, 0, 1});
    }
    for (const int64_t size : shape) {
      window.offsets.emplace_back(
          number(random_.one_in(4) ? random_.between(-2, size / 2 + 1) : 0));
    }
    window.array.base = memory(span);
    return window;
  }

  Tile block_loaded(const Shape& shape, DType dtype, bool small) {
    Window from =
        window(shape, [&](int64_t count) { return input(dtype, count + 2, small) + part_ % 3; });
    if (random_.one_in(8)) from.array.strides[axis_of(shape)] = number(0, i64);
    return from.array.load(from.offsets, shape, small ? full({}, 0, dtype) : constant(dtype));
  }

  Tile loaded(const Shape& shape, DType dtype, bool small = false) {
    if (features_.blocks && !shape.empty() && random_.one_in(2))
      return block_loaded(shape, dtype, small);
    const int64_t count = product(shape);
    const int64_t stride = random_.pick({1, 1, 1, 2});
    Tile index = positions(shape);
    if (random_.one_in(6)) index = (index * index + 7) % count;
    if (random_.one_in(8)) index = count - 1 - index;
    if (random_.one_in(3)) index = index.to(i64);
    const Tile base = input(dtype, count * stride + 2, small) + part_ % 3;
    const Tile pointers = base + index * number(stride);
    const Tile wanted = mask(shape);
    return load(pointers, wanted, small ? full({}, 1, dtype) : constant(dtype));
  }

  void store_whole(const Tile& tile, int ulps = 0) {
    const Shape shape = tile.shape();
    const Tile base = output(tile.dtype(), product(shape), ulps);
    if (!features_.blocks || shape.empty() || random_.one_in(2))
      return store(base + positions(shape), tile);
    Array array{.base = base};
    for (const int64_t size : shape) array.sizes.push_back(number(size, i64));
    for (const int64_t stride : contiguous_strides(shape))
      array.strides.push_back(full({}, stride, i64));
    array.store(std::vector<Operand>(shape.size(), 0), tile);
  }

  void store_part() {
    const Shape shape = any_shape();
    const Tile tile = operand(shape);
    if (features_.blocks && !shape.empty() && random_.one_in(2)) {
      const Window to = window(shape, [&](int64_t count) { return output(tile.dtype(), count); });
      return to.array.store(to.offsets, tile);
    }
    const int64_t stride = random_.pick({1, 1, 2});
    const Tile base = output(tile.dtype(), product(shape) * stride);
    const Tile pointers = base + positions(shape) * stride;
    store(pointers, tile, random_.one_in(3) ? operand(shape, i1) : mask(shape));
  }

  /// Reads elements that other threads wrote, and then overwrites what was read.
  void through_memory() {
    const Shape shape = tile_shape();
    const Tile tile = operand(shape);
    const Tile base = output(tile.dtype(), product(shape));
    const Tile index = positions(shape);
    store(base + index, tile);
    barrier();
    const Tile reversed = load(base + (product(shape) - 1 - index));
    offer(reversed);
    if (random_.one_in(2)) return;
    barrier();
    store(base + index, reversed);
  }

  void choose_pointers() {
    const Shape shape = any_shape();
    const DType dtype = any_type();
    const Tile index = positions(shape);
    const Tile first = input(dtype, product(shape)) + index;
    const Tile second = multiple_of(input(dtype, product(shape)), size_of(dtype)) + index;
    offer(load(where(operand(shape, i1), first, second)));
  }

  /// Updates of the same element must commute, and their old values are not defined.
  void colliding_atomics() {
    using enum AtomicKind;
    const Shape shape = any_shape();
    const DType dtype = random_.pick({i32, u32, i64, u64, f32, f64});
    const AtomicKind kind = is_float(dtype) ? random_.pick({Add, Add, Min, Max})
                                            : random_.pick({Add, Add, Min, Max, And, Or, Xor});
    const Tile index = operand(shape, i32) & 7;
    const Tile values = small(shape, dtype);
    const Tile base = input(dtype, 8, true);
    atomic(kind, base + index, values, mask(shape));
  }

  void private_atomics() {
    const Shape shape = any_shape();
    const DType dtype = any_type();
    const auto kind =
        static_cast<AtomicKind>(random_.below(static_cast<int>(AtomicKind::CompareExchange) + 1));
    if (atomic_evaluator(kind, dtype) == nullptr) return;
    const Tile base = input(dtype, parts_ * product(shape), true) + part_ * product(shape);
    const Tile pointers = base + positions(shape);
    const Tile values = small(shape, dtype);
    const Tile wanted = mask(shape);
    offer(kind == AtomicKind::CompareExchange
              ? compare_exchange(pointers, small(shape, dtype), values, wanted)
              : atomic(kind, pointers, values, wanted));
  }

  // Pure code.

  Tile arithmetic(const Tile& x) {
    Opcode opcode{};
    do {
      opcode = static_cast<Opcode>(
          random_.between(static_cast<int>(Opcode::Neg), static_cast<int>(Opcode::Fma)));
    } while (evaluator(opcode, x.dtype(), x.dtype()) == nullptr);
    if (opcode <= Opcode::Round) return elementwise(opcode, {x});
    const Tile y = operand(x.shape(), x.dtype());
    if (opcode == Opcode::Fma) return fma(x, y, operand(x.shape(), x.dtype()));
    const Tile result =
        random_.one_in(2) ? elementwise(opcode, {x, y}) : elementwise(opcode, {y, x});
    return opcode >= Opcode::Min && opcode <= Opcode::MaxNum ? settled(result) : result;
  }

  Tile reinterpreted(const Tile& x) {
    DType other = any_type();
    if (x.dtype() == i1) return x.to(other);
    while (other == i1 || size_of(other) != size_of(x.dtype())) other = any_type();
    return (is_float(x.dtype()) ? where(is_nan(x), 0, x) : x).bitcast(other);
  }

  Tile changed(const Tile& x) {
    switch (random_.below(12)) {
      case 0:
      case 1: return x.to(any_type());
      case 2: return reinterpreted(x);
      case 3: {
        const Tile condition = operand(x.shape(), i1);
        return where(condition, x, operand(x.shape(), x.dtype()));
      }
      case 4: return is_integer(x.dtype()) ? multiple_of(x * 4, 4) : arithmetic(x);
      default: return arithmetic(x);
    }
  }

  void elementwise_chain() {
    Tile x = operand(any_shape());
    for (int64_t i = random_.between(1, 3); i > 0; --i) x = changed(x);
    offer(x);
  }

  /// The operands keep away from where libraries differ by more than a few ulp: the zeros of
  /// Lgamma, and results that are close to overflow or underflow.
  void call_math() {
    const auto function = static_cast<MathFunction>(random_.below(kMathFunctionCount));
    const Shape shape = any_shape();
    const DType dtype = float_type();
    std::vector<Operand> operands;
    for (int i = 0; i < arity(function); ++i) {
      const Tile x = settled(minimum(maximum(operand(shape, dtype), -8), 8));
      operands.emplace_back(function == MathFunction::Lgamma ? abs(x) + 3 : x);
    }
    store_whole(math(function, operands), is_narrow_float(dtype) ? 1 : 6);
  }

  Tile reshaped(const Tile& x) {
    Shape shape{x.type().count()};
    for (int64_t i = random_.below(3); i > 0; --i) {
      int64_t factor = size_up_to(shape[0]);
      while (shape[0] % factor != 0) --factor;
      shape[0] /= factor;
      shape.push_back(factor);
    }
    return x.reshape(shape);
  }

  Tile permuted(const Tile& x) {
    Shape order;
    for (int64_t axis = 0; axis < x.type().rank(); ++axis)
      order.insert_at(random_.below(axis + 1), axis);
    return x.permute(order);
  }

  void rearrange() {
    Shape shape = tile_shape();
    const Tile x = operand(shape);
    const int64_t room = shape.size() < kMaxTileRank ? features_.max_elements / product(shape) : 0;
    const int64_t axis = axis_of(shape);
    const int64_t choice = random_.below(6);
    if (choice == 0 && room >= 2) {
      const int64_t at = random_.between(0, std::ssize(shape));
      shape.insert_at(at, size_up_to(room));
      offer(x.unsqueeze(at).broadcast(shape));
    } else if (choice == 1 && room >= 2) {
      offer(join(x, operand(shape, x.dtype())));
    } else if (choice == 2 && shape.back() % 2 == 0) {
      shape.back() /= 2;
      shape.push_back(2);
      const auto [even, odd] = split(x.shape().back() == 2 ? x : x.reshape(shape));
      offer(even);
      offer(odd);
    } else if (choice == 3) {
      const int64_t length = shape[axis];
      shape[axis] = size_up_to(features_.max_elements / (product(shape) / length));
      offer(gather(x, operand(shape, i32) % (length + 2), axis));
    } else {
      offer(choice == 4 ? reshaped(x) : permuted(x));
    }
  }

  /// Operands and a way to combine them that is exact in any order.
  std::pair<Tile, Opcode> combinable(const Shape& shape) {
    using enum Opcode;
    if (random_.one_in(3)) return {small(shape, random_.pick({f32, f32, f64})), Add};
    const Tile x = operand(shape);
    if (is_float(x.dtype())) return {x, random_.pick({Min, Max, MinNum, MaxNum})};
    return {x, x.dtype() == i1 ? random_.pick({And, Or, Xor})
                               : random_.pick({Add, Add, Mul, Min, Max, And, Or, Xor})};
  }

  void reduction() {
    const Shape shape = tile_shape();
    const int64_t axis = axis_of(shape);
    if (!random_.one_in(3)) {
      const auto [x, opcode] = combinable(shape);
      const Tile total = settled(reduce(x, axis, opcode));
      return offer(random_.one_in(2) ? total : total.unsqueeze(axis));
    }
    // The position of the first maximum, or of the last.
    const Tile direction = number(random_.pick({1, -1}));
    const Tile values = small(shape, any_type());
    for (const Tile& result :
         reduce(Tiles{values, along(shape, axis)}, axis, [&](List<Tile> a, List<Tile> b) {
           const Tile keep =
               (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] * direction < b[1] * direction));
           return Tiles{where(keep, a[0], b[0]), where(keep, a[1], b[1])};
         })) {
      offer(result);
    }
  }

  void prefix_scan() {
    const Shape shape = tile_shape();
    const int64_t axis = axis_of(shape);
    const bool reverse = random_.one_in(3);
    if (random_.one_in(2)) {
      const std::pair<Tile, Opcode> chosen = combinable(shape);
      const auto combine = [&](List<Tile> a, List<Tile> b) {
        return Tiles{elementwise(chosen.second, {a[0], b[0]})};
      };
      return offer(settled(scan(Tiles{chosen.first}, axis, combine, reverse)[0]));
    }
    // Composing maps x -> a x + b does not commute.
    const DType dtype = integer_type();
    const Tiles maps{operand(shape, dtype) | 1, operand(shape, dtype)};
    const auto compose = [](List<Tile> a, List<Tile> b) {
      return Tiles{a[0] * b[0], a[1] * b[0] + b[1]};
    };
    for (const Tile& result : scan(maps, axis, compose, reverse)) offer(result);
  }

  void matrix_product() {
    const auto side = [&] {
      return random_.one_in(4) ? size_up_to(32) : random_.pick<int64_t>({16, 16, 32, 64});
    };
    const Shape sides{side(), side(), side()};
    const DType dtype = random_.one_in(6) ? DType::Int8 : float_type();
    const auto precision =
        dtype == f32 && random_.one_in(2) ? DotPrecision::Tf32 : DotPrecision::Exact;
    const auto matrix = [&](int64_t rows, int64_t columns) {
      return random_.one_in(4) ? small({columns, rows}, dtype).transposed()
                               : small({rows, columns}, dtype);
    };
    const DType sum_type = is_float(dtype) ? compute_type(dtype) : i32;
    Var sum = random_.one_in(2) ? zeros({sides[0], sides[2]}, sum_type)
                                : small({sides[0], sides[2]}, sum_type);
    const auto accumulate = [&] {
      const Tiles factors{matrix(sides[0], sides[1]), matrix(sides[1], sides[2])};
      sum = dot(factors[0], factors[1], sum, precision);
    };
    if (features_.control_flow && random_.one_in(2)) {
      for (const Tile trip : steps(number(random_.between(0, kMaxTrips))))
        in_round(trip, accumulate);
    } else {
      accumulate();
    }
    const Tile result = settled(sum);
    if (result.type().count() > features_.max_elements) return store_whole(result);
    offer(result);
  }

  /// At most one assertion can fail, and always with the same values.
  void assertion() {
    const Shape shape = any_shape();
    const Tile x = operand(shape, i32);
    const std::string message = format("check {} saw {{}} and {{}}", steps_left_);
    if (may_fail_ || random_.one_in(2)) return check((x | 1) != 0, ValueError, message, {x, part_});
    may_fail_ = true;
    check((x & 3) != 1, IndexError, message, {x & 3, scalar_parameter(i64, random_.next())});
  }

  // Control flow.

  /// Runs `body` as round `trip` of a loop.
  void in_round(const Tile& trip, FunctionRef<void()> body) {
    const Tile outer = std::exchange(part_, part_ * kMaxTrips + trip.to(i32));
    parts_ *= kMaxTrips;
    body();
    parts_ /= kMaxTrips;
    part_ = outer;
  }

  /// Takes some steps and assigns `variables`. Then stores what is new and went unused.
  void block(int64_t count, std::deque<Var>* variables = nullptr) {
    const size_t outer = pool_.size();
    ++depth_;
    if (variables != nullptr) {
      for (const Var& variable : *variables) pool_.push_back({variable, random_.one_in(2)});
    }
    for (; count > 0 && steps_left_ > 0; --count) step();
    if (variables != nullptr) assign(*variables);
    for (size_t i = outer; i < pool_.size(); ++i) {
      if (!pool_[i].used || random_.one_in(6)) store_whole(pool_[i].tile);
    }
    pool_.resize(outer);
    --depth_;
  }

  void assign(std::deque<Var>& variables) {
    Var& first = variables.front();
    Var& last = variables.back();
    if (first.type() == last.type() && variables.size() > 1 && random_.one_in(2)) {
      const Tile saved = first;
      first = last;
      last = saved;
      return;
    }
    for (Var& variable : variables) {
      if (random_.one_in(5)) continue;
      variable =
          random_.one_in(4) ? operand(variable.shape(), variable.dtype()) : arithmetic(variable);
    }
  }

  void for_loop(FunctionRef<void()> body) {
    const DType counter = random_.pick({i32, i64});
    const int64_t start = random_.between(-3, 3);
    const int64_t step = random_.pick({1, 1, 2, 16, -1, -3});
    const int64_t trips = random_.pick<int64_t>({0, 1, 2, kMaxTrips, kMaxTrips});
    Tile stop = number(start + step * trips - step / 2, counter);
    if (random_.one_in(3)) stop = stop - (part_ & 1) * step;
    const Shape shape = any_shape();
    const Tile base = input(any_type(), product(shape) + kMaxTrips);
    Var cursor = base + positions(shape);
    const Tiles bounds{number(start, counter), stop, number(step, counter)};
    for (const Tile i : steps(bounds[0], bounds[1], bounds[2])) {
      in_round((i - start) / step, [&] {
        pool_.push_back({random_.one_in(2) ? i : load(cursor), true});
        body();
        pool_.pop_back();
      });
      cursor += 1;
    }
  }

  void while_loop(FunctionRef<void()> body) {
    const Tile trips = operand({}, i32) & kMaxTrips;
    Var trip = full({}, 0, i32);
    repeat_while([&] { return trip < trips; },
                 [&] {
                   in_round(trip, body);
                   trip += 1;
                 });
  }

  void control_flow() {
    std::deque<Var> variables{operand(any_shape())};
    for (int64_t i = random_.below(3); i > 0; --i) {
      const Type first = variables.front().type();
      variables.emplace_back(random_.one_in(2) ? operand(first.shape, first.element)
                                               : operand(any_shape()));
    }
    const auto body = [&] { block(random_.between(0, 3), &variables); };
    switch (random_.below(6)) {
      case 0: while_loop(body); break;
      case 1: when(operand({}, i1), body); break;
      case 2: when(operand({}, i1), body, body); break;
      default: for_loop(body);
    }
    for (const Var& variable : variables) pool_.push_back({variable, random_.one_in(4)});
  }

  void step() {
    struct Choice {
      void (Generator::*take)();
      int weight;
      bool allowed = true;
    };
    const Choice choices[] = {
        {&Generator::elementwise_chain, 10},
        {&Generator::store_part, 2},
        {&Generator::choose_pointers, 1},
        {&Generator::call_math, 2, features_.math},
        {&Generator::rearrange, 6, features_.rearranging},
        {&Generator::through_memory, 1, features_.barriers},
        {&Generator::colliding_atomics, 1, features_.atomics},
        {&Generator::private_atomics, 1, features_.atomics},
        {&Generator::reduction, 4, features_.reductions},
        {&Generator::prefix_scan, 2, features_.scans},
        {&Generator::matrix_product, 2, features_.dots},
        {&Generator::assertion, 1, features_.asserts},
        {&Generator::control_flow, 5, features_.control_flow && depth_ <= kMaxDepth},
    };
    std::vector<void (Generator::*)()> lots;
    for (const Choice& choice : choices)
      lots.insert(lots.end(), choice.allowed ? choice.weight : 0, choice.take);
    --steps_left_;
    (this->*random_.pick_from(lots))();
  }

  Random random_;
  Features features_;
  int steps_left_;
  Builder builder_;
  std::vector<Argument> arguments_;
  std::vector<Shape> shapes_;
  std::vector<Available> pool_;  ///< The results that are in scope.
  Tile part_;                    ///< Numbers this round of this program, below `parts_`.
  int64_t parts_ = 1;
  int depth_ = 0;
  bool may_fail_ = false;
};

}  // namespace

Program random_program(uint64_t seed, const Features& features) {
  return Generator(seed, features).run();
}

}  // namespace rushlight::test
