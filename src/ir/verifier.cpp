#include "rushlight/ir/verifier.h"

#include <algorithm>

#include "rushlight/ir/attribute_names.h"
#include "rushlight/ir/evaluate.h"
#include "rushlight/ir/queries.h"

namespace rushlight::ir {
namespace {

constexpr int kAny = -1;
constexpr int32_t kMaxWarps = 32;

/// How many of each part an instruction has.
struct Signature {
  int operands = 0;
  int results = 1;
  int attributes = 0;
  int regions = 0;
};

Signature signature(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    case Constant:
    case ProgramId:
    case NumPrograms: return {.attributes = 1};
    case Arange: return {};
    case Math:
    case Atomic: return {.operands = kAny, .attributes = 1};
    case MultipleOf: return {.operands = 1, .attributes = 1};
    case Convert:
    case Bitcast:
    case Broadcast:
    case Reshape: return {.operands = 1};
    case Fma:
    case Select:
    case Load: return {.operands = 3};
    case Permute: return {.operands = 1, .attributes = kAny};
    case Split: return {.operands = 1, .results = 2};
    case Gather: return {.operands = 2, .attributes = 1};
    case Dot: return {.operands = 3, .attributes = 1};
    case Reduce: return {.operands = kAny, .results = kAny, .attributes = 1, .regions = 1};
    case Scan: return {.operands = kAny, .results = kAny, .attributes = 2, .regions = 1};
    case Store: return {.operands = 3, .results = 0};
    case BlockLoad: return {.operands = kAny};
    case BlockStore: return {.operands = kAny, .results = 0};
    case Barrier: return {.results = 0};
    case Assert: return {.operands = kAny, .results = 0, .attributes = 1};
    case Print: return {.operands = kAny, .results = 0, .attributes = 1};
    case InlineAsm: return {.operands = kAny, .results = kAny, .attributes = 2};
    case For: return {.operands = kAny, .results = kAny, .regions = 1};
    case While: return {.operands = kAny, .results = kAny, .regions = 2};
    case If: return {.operands = 1, .results = kAny, .regions = 2};
    default: return {.operands = opcode <= Round ? 1 : 2};
  }
}

int64_t bit_width(const Type& type) { return type.pointer ? 64 : width_in_bits(type.element); }

class Verifier {
 public:
  explicit Verifier(const Function& function)
      : function_(function), states_(function.types.size(), State::Undefined) {}

  void run() {
    const Options& options = function_.options;
    require(options.warps > 0 && options.warps <= kMaxWarps &&
                options.warps == next_power_of_2(options.warps),
            "warps must be a power of two up to {}, but is {}", kMaxWarps, options.warps);
    require(options.stages >= 0, "stages is negative: {}", options.stages);
    region(function_.body, 0);
    for (const Value parameter : function_.body.arguments) {
      require(type(parameter).is_scalar(), "a parameter must be a scalar, but one is {}",
              type(parameter));
    }
    require(function_.body.yields.empty(), "a kernel yields nothing");
  }

 private:
  enum class State : uint8_t { Undefined, Visible, OutOfScope };

  template <class... Args>
  void require(bool holds, std::string_view pattern, const Args&... args) const {
    if (!holds) [[unlikely]] {
      reject(rushlight::format(pattern, args...));
    }
  }

  [[noreturn]] void reject(const std::string& reason) const {
    if (op_ == nullptr) fail("invalid kernel '{}': {}", function_.name, reason);
    const Location& at = op_->location;
    fail("invalid kernel '{}'{}: {}({}) -> ({}): {}", function_.name,
         at.line > 0 ? format(" at {}:{}", at.file, at.line) : "", name(op_->opcode),
         describe(op_->operands), describe(op_->results), reason);
  }

  std::string describe(List<Value> values) const {
    std::string text;
    for (const Value value : values) {
      if (!text.empty()) text += ", ";
      text += known(value) ? to_string(type(value)) : "?";
    }
    return text;
  }

  bool known(Value value) const { return static_cast<size_t>(value.id) < states_.size(); }
  const Type& type(Value value) const { return function_.type(value); }
  const Type& operand(size_t i) const { return type(op_->operands[i]); }
  const Type& result() const { return type(op_->result()); }

  void expect(const Type& actual, const Type& expected, std::string_view what) const {
    require(actual == expected, "{} must be {}, but is {}", what, expected, actual);
  }

  void expect_count(size_t actual, int64_t expected, std::string_view what) const {
    require(expected == kAny || static_cast<int64_t>(actual) == expected, "needs {} {}, but has {}",
            expected, what, actual);
  }

  void expect_same(List<Value> actual, List<Value> expected, std::string_view what) const {
    const auto same = [&](Value a, Value b) { return type(a) == type(b); };
    if (std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(), same)) return;
    reject(format("{} must be ({}), but are ({})", what, describe(expected), describe(actual)));
  }

  void check_type(const Type& type) const {
    check_unpacked(type.element);
    require(!is_complex(type.element), "{} is complex; use a pair of real tiles", type);
    require(type.rank() <= kMaxRank, "a tile has {} dimensions, more than {}", type.rank(),
            kMaxRank);
    int64_t count = 1;
    for (const int64_t size : type.shape) {
      require(size > 0, "the sizes of {} must be positive", type);
      require(size <= kMaxTileElements / count, "{} has more than {} elements", type,
              kMaxTileElements);
      count *= size;
    }
  }

  void declare(List<Value> values) {
    for (const Value value : values) {
      require(known(value), "defines a value that has no type");
      require(states_[value.id] == State::Undefined, "defines a value for the second time");
      check_type(type(value));
      states_[value.id] = State::OutOfScope;
    }
  }

  void mark(List<Value> values, State state) {
    for (const Value value : values) states_[value.id] = state;
  }

  void check_visible(List<Value> values, std::string_view what) const {
    for (size_t i = 0; i < values.size(); ++i) {
      require(known(values[i]) && states_[values[i].id] == State::Visible,
              "{} {} is not defined before this point, in this region or one around it", what, i);
    }
  }

  void region(const Region& region, int depth) {
    require(depth <= kMaxRegionDepth, "regions are nested more than {} deep", kMaxRegionDepth);
    const Instruction* owner = op_;
    declare(region.arguments);
    mark(region.arguments, State::Visible);
    for (const Instruction& op : region.body) {
      op_ = &op;
      check_visible(op.operands, "operand");
      declare(op.results);
      for (const Region& inner : op.regions) this->region(inner, depth + 1);
      instruction();
      mark(op.results, State::Visible);
    }
    op_ = owner;
    check_visible(region.yields, "yield");
    mark(region.arguments, State::OutOfScope);
    for (const Instruction& op : region.body) mark(op.results, State::OutOfScope);
  }

  void instruction() const {
    const Signature counts = signature(op_->opcode);
    expect_count(op_->operands.size(), counts.operands, "operands");
    expect_count(op_->results.size(), counts.results, "results");
    const bool relaxed =
        op_->opcode == Opcode::Atomic && op_->attributes.size() == 2 && op_->attributes[1] == 1;
    expect_count(op_->attributes.size(), relaxed ? 2 : counts.attributes, "attributes");
    expect_count(op_->regions.size(), counts.regions, "regions");
    if (!attribute_name(op_->opcode, 0).empty()) {
      require(!attribute_name(op_->opcode, op_->attributes[0]).empty(), "unknown attribute {}",
              op_->attributes[0]);
    }
    using enum Opcode;
    switch (op_->opcode) {
      case Constant: return constant();
      case ProgramId:
      case NumPrograms: axis(3); return expect(result(), {DType::Int32}, "the result");
      case Arange: return expect(result(), {DType::Int32, false, {result().count()}}, "the result");
      case Select: return select();
      case Bitcast: return bitcast();
      case Offset: return offset();
      case MultipleOf: return multiple_of();
      case Broadcast: return broadcast();
      case Reshape: return reshape();
      case Permute: return permute();
      case Join: return halves(op_->operands, result());
      case Split: return halves(op_->results, operand(0));
      case Gather: return gather();
      case Dot: return dot();
      case Reduce:
      case Scan: return combine();
      case Load:
      case Store: return access();
      case Atomic: return atomic();
      case BlockLoad:
      case BlockStore: return block_access();
      case Barrier:
      case Print: return;
      case InlineAsm: return inline_assembly();
      case Assert: return assertion();
      case For: return for_loop();
      case While: return while_loop();
      case If: return branch();
      default: return arithmetic();
    }
  }

  int64_t axis(int64_t rank) const {
    const int64_t axis = op_->attributes[0];
    require(axis >= 0 && axis < rank, "axis {} is not in [0, {})", axis, rank);
    return axis;
  }

  void constant() const {
    const auto bits = static_cast<Bits>(op_->attributes[0]);
    require(result().pointer || truncate_bits(bits, result().element) == bits,
            "the bits {:#x} do not fit the type", bits);
  }

  void arithmetic() const {
    const Opcode opcode = op_->opcode;
    if (opcode == Opcode::Math) {
      expect_count(op_->operands.size(), arity(static_cast<MathFunction>(op_->attributes[0])),
                   "operands");
    }
    const Type& first = operand(0);
    require(!first.pointer, "does not take pointers");
    for (const Value other : op_->operands) expect(type(other), first, "every operand");
    const DType converted = opcode == Opcode::Convert ? result().element : first.element;
    expect(result(), first.with_element(is_comparison(opcode) ? DType::Bool : converted),
           "the result");
    require(evaluator(function_, *op_) != nullptr, "does not take {}; convert the operands first",
            info(first.element).ir_name);
  }

  void select() const {
    expect(operand(0), result().with_element(DType::Bool), "the condition");
    expect(operand(1), result(), "each choice");
    expect(operand(2), result(), "each choice");
  }

  void bitcast() const {
    require(operand(0).shape == result().shape, "must keep the shape");
    require(bit_width(operand(0)) == bit_width(result()), "must keep the width");
  }

  void offset() const {
    require(operand(0).pointer, "operand 0 must be a pointer");
    expect(result(), operand(0), "the result");
    const DType count = operand(1).element == DType::Int32 ? DType::Int32 : DType::Int64;
    expect(operand(1), result().with_element(count), "the count");
  }

  void multiple_of() const {
    expect(result(), operand(0), "the result");
    require(result().pointer || is_integer(result().element), "takes integers or pointers");
    require(op_->attributes[0] > 0, "the factor {} must be positive", op_->attributes[0]);
  }

  void broadcast() const {
    const Type& from = operand(0);
    expect(result(), from.with_shape(result().shape), "the result");
    require(from.is_scalar() || from.rank() == result().rank(), "must keep the rank of a tile");
    for (int64_t i = 0; i < from.rank(); ++i) {
      require(from.shape[i] == 1 || from.shape[i] == result().shape[i],
              "dimension {} can grow only from size 1", i);
    }
  }

  void reshape() const {
    expect(result(), operand(0).with_shape(result().shape), "the result");
    require(operand(0).count() == result().count(), "must keep the number of elements");
  }

  void permute() const {
    const Type& from = operand(0);
    const IntList order = op_->attributes;
    expect_count(order.size(), from.rank(), "attributes");
    Shape shape;
    for (const int64_t axis : order) {
      require(axis >= 0 && axis < from.rank() && std::count(order.begin(), order.end(), axis) == 1,
              "{} is not a permutation", order);
      shape.push_back(from.shape[axis]);
    }
    expect(result(), from.with_shape(shape), "the result");
  }

  void halves(List<Value> parts, const Type& whole) const {
    require(!whole.is_scalar() && whole.shape.back() == 2, "{} must end in a dimension of size 2",
            whole);
    for (const Value part : parts) {
      expect(type(part), whole.with_shape(whole.shape.list().drop_back()), "each half");
    }
  }

  void gather() const {
    const Type& source = operand(0);
    const int64_t along = axis(source.rank());
    require(operand(1).rank() == source.rank(), "the indices must have the rank of the source");
    Type expected = source;
    expected.shape[along] = operand(1).shape[along];
    expect(operand(1), expected.with_element(DType::Int32), "the indices");
    expect(result(), expected, "the result");
  }

  void dot() const {
    const Type& a = operand(0);
    require(a.rank() == 2 && operand(1).rank() == 2, "takes matrices");
    require(!a.pointer && (is_float(a.element) || a.element == DType::Int8), "takes floats or i8");
    const int64_t columns = operand(1).shape[1];
    expect(operand(1), a.with_shape({a.shape[1], columns}), "operand 1");
    const DType sum = is_float(a.element) ? compute_type(a.element) : DType::Int32;
    expect(operand(2), {sum, false, {a.shape[0], columns}}, "the accumulator");
    expect(result(), operand(2), "the result");
  }

  void combine() const {
    const auto count = static_cast<int64_t>(op_->operands.size());
    const Region& body = op_->regions[0];
    require(count > 0, "needs an operand");
    expect_count(op_->results.size(), count, "results");
    expect_count(body.arguments.size(), 2 * count, "region arguments");
    expect_count(body.yields.size(), count, "yields");
    Shape shape = operand(0).shape;
    const int64_t along = axis(operand(0).rank());
    if (op_->opcode == Opcode::Reduce) shape.erase_at(along);
    for (int64_t i = 0; i < count; ++i) {
      expect(operand(i), operand(0).with_element(operand(i).element), "each operand");
      expect(type(op_->results[i]), operand(i).with_shape(shape), "the result");
      for (const Value scalar : {body.arguments[i], body.arguments[count + i], body.yields[i]}) {
        expect(type(scalar), {operand(i).element}, "a region argument or yield");
      }
    }
    for (const Instruction& inner : body.body) {
      require((is_elementwise(inner.opcode) || inner.opcode == Opcode::Constant) &&
                  type(inner.result()).is_scalar(),
              "the region may hold only scalar elementwise code, but has {}", name(inner.opcode));
    }
  }

  void access() const {
    const Type& pointers = operand(0);
    require(pointers.pointer, "operand 0 must be a pointer");
    expect(operand(1), pointers.with_element(DType::Bool), "the mask");
    const Type values = pointers.with_element(pointers.element);
    for (const Value value : op_->operands.list().drop_front(2))
      expect(type(value), values, "the value");
    if (!op_->results.empty()) expect(result(), values, "the result");
  }

  void atomic() const {
    const auto kind = static_cast<AtomicKind>(op_->attributes[0]);
    expect_count(op_->operands.size(), kind == AtomicKind::CompareExchange ? 4 : 3, "operands");
    access();
    require(atomic_evaluator(kind, result().element) != nullptr, "{} does not take {}",
            attribute_name(Opcode::Atomic, op_->attributes[0]), info(result().element).ir_name);
  }

  void block_access() const {
    const bool loads = op_->opcode == Opcode::BlockLoad;
    require(op_->operands.size() >= 2, "needs a base and a value");
    const Type& block = loads ? result() : operand(1);
    require(!block.is_scalar(), "a block needs at least one dimension");
    expect_count(op_->operands.size(), 2 + 3 * block.rank(), "operands");
    const DType element = operand(0).element;
    expect(operand(0), {element, true}, "the base");
    expect(block, block.with_element(element), "the block");
    if (loads) expect(operand(1), {element}, "the padding");
    for (const Value value : op_->operands.list().drop_front(2)) {
      expect(type(value), {DType::Int64}, "each size, stride and offset");
    }
  }

  void assertion() const {
    require(!op_->operands.empty() && op_->operands.size() <= 1 + std::size(Fault{}.values),
            "takes a condition and up to three values");
    expect(operand(0), operand(0).with_element(DType::Bool), "the condition");
    for (const Value value : op_->operands.list().drop_front()) {
      expect(type(value), operand(0).with_element(DType::Int64), "each value");
    }
  }

  void inline_assembly() const {
    require(!op_->results.empty(), "needs a result");
    constexpr int64_t kMostPacked = 1024;
    require(op_->attributes[0] > 0 && op_->attributes[0] <= kMostPacked,
            "must take from 1 to {} elements at a time, not {}", kMostPacked, op_->attributes[0]);
    require(op_->text.find('\n') != std::string::npos, "needs a line of constraints");
    for (const Values* values : {&op_->operands, &op_->results}) {
      for (const Value value : *values) {
        require(type(value).shape == result().shape, "operands and results must share a shape");
      }
    }
  }

  void for_loop() const {
    const Region& body = op_->regions[0];
    require(op_->operands.size() >= 3, "needs a start, a stop and a step");
    const Type counter{operand(0).element == DType::Int32 ? DType::Int32 : DType::Int64};
    for (size_t i = 0; i < 3; ++i) expect(operand(i), counter, "each bound");
    const List<Value> initial = op_->operands.list().drop_front(3);
    expect_same(body.arguments, op_->operands.list().drop_front(2), "the region's arguments");
    expect_same(body.yields, initial, "the yields");
    expect_same(op_->results, initial, "the results");
  }

  void while_loop() const {
    const Region& condition = op_->regions[0];
    expect_count(condition.yields.size(), 1, "condition");
    expect(type(condition.yields[0]), {DType::Bool}, "the condition");
    for (const Region& inner : op_->regions)
      expect_same(inner.arguments, op_->operands, "the region's arguments");
    expect_same(op_->regions[1].yields, op_->operands, "the yields");
    expect_same(op_->results, op_->operands, "the results");
  }

  void branch() const {
    expect(operand(0), {DType::Bool}, "the condition");
    for (const Region& side : op_->regions) {
      expect_count(side.arguments.size(), 0, "region arguments");
      expect_same(side.yields, op_->results, "the yields");
    }
  }

  const Function& function_;
  std::vector<State> states_;
  const Instruction* op_ = nullptr;  ///< The instruction being checked.
};

}  // namespace

void verify(const Function& function) { Verifier(function).run(); }

}  // namespace rushlight::ir
