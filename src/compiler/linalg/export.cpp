#include "rushlight/compiler/linalg/export.h"

#include <algorithm>
#include <cctype>

#include "rushlight/compiler/linalg/arithmetic.h"
#include "rushlight/compiler/linalg/memory.h"
#include "rushlight/compiler/passes/expand_math.h"
#include "rushlight/compiler/passes/pipeline.h"
#include "rushlight/compiler/passes/pointer_origins.h"
#include "rushlight/ir/queries.h"
#include "rushlight/ir/verifier.h"

namespace rushlight::compiler::linalg {
namespace {

using enum ir::Opcode;
using ir::Instruction;

constexpr size_t kGridAxes = 3;

std::string symbol(const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return letter == '_' || (letter < 128 && std::isalnum(letter) != 0);
  };
  if (std::all_of(name.begin(), name.end(), is_plain)) return name;
  std::string quoted = "\"";
  for (const unsigned char letter : name) quoted += format("\\{:02X}", letter);
  return quoted + '"';
}

/// A pointer becomes an i64 count of elements from the start of the parameter that it derives from.
class Exporter {
 public:
  explicit Exporter(const ir::Function& function)
      : function_(function),
        origins_(passes::pointer_origins(function)),
        values_(function.types.size()) {}

  std::string run() {
    Words parameters;
    for (const ir::Value parameter : function_.body.arguments) {
      const ir::Type& type = function_.type(parameter);
      const Value value = declare({parameter})[0];
      memories_.push_back({value.name, stored(type.element)});
      parameters.push_back(value.name + ": " +
                           (type.pointer ? memories_.back().type() : value.type()));
    }
    for (size_t i = 0; i < 2 * kGridAxes; ++i) {
      grid_.push_back(
          {format("%{}_{}", i < kGridAxes ? "programs" : "program", "xyz"[i % kGridAxes]),
           DType::Int32});
    }
    parameters.push_back(declared(grid_));
    out_.line("func.func @{}({}) {{", symbol(function_.name), joined(parameters));
    const Value start = out_.number(0);
    for (const ir::Value parameter : function_.body.arguments) {
      if (function_.type(parameter).pointer) values_[parameter.id] = start;
    }
    visit(function_.body);
    out_.line("return");
    out_.line("}}");
    return out_.text();
  }

 private:
  [[noreturn]] void refuse(const Instruction& op, std::string_view what) const {
    const ir::Location& at = op.location;
    fail<NotImplementedError>("{}kernel '{}' has no Linalg form, because it {}",
                              at.line > 0 ? format("{}:{}: ", at.file, at.line) : "",
                              function_.name, what);
  }

  DType element(ir::Value value) const {
    const ir::Type& type = function_.type(value);
    return type.pointer ? DType::Int64 : type.element;
  }

  Values values(List<ir::Value> list) const {
    Values found;
    for (const ir::Value value : list) found.push_back(values_[value.id]);
    return found;
  }

  /// Gives new names to results or arguments.
  Values declare(List<ir::Value> list) {
    for (const ir::Value value : list) {
      values_[value.id] = out_.new_value(element(value), function_.type(value).shape);
    }
    return values(list);
  }

  /// Gives what the region yields.
  Values visit(const ir::Region& region) {
    for (const Instruction& op : region.body) visit(op);
    return values(region.yields);
  }

  void visit(const Instruction& op) {
    const Values operands = values(op.operands);
    switch (op.opcode) {
      case Store: return store_elements(out_, memory(op), operands);
      case BlockStore: return store_block(out_, memory(op), operands);
      case Barrier: return;  // The function runs in order.
      case Split: return split(op, operands[0]);
      case Reduce: return reduce(op, operands);
      case For: return counted_loop(op, operands);
      case While: return open_loop(op, operands);
      case If: return branch(op, operands[0]);
      case Assert:
        if (operands[0].constant == 1) return;
        refuse(op, "has a check that runs on the device");
      case Scan: refuse(op, "has a scan, such as cumsum");
      case Atomic: refuse(op, "has an atomic access");
      case Print: refuse(op, "prints");
      case InlineAsm: refuse(op, "has inline assembly");
      default: values_[op.result().id] = result_of(op, operands);
    }
  }

  Value result_of(const Instruction& op, const Values& operands) {
    const DType dtype = element(op.result());
    const Shape& shape = function_.type(op.result()).shape;
    switch (op.opcode) {
      case Constant:
        if (function_.type(op.result()).pointer) refuse(op, "makes a pointer from an integer");
        return out_.constant(op.attributes[0], dtype);
      case NumPrograms: return grid_[op.attributes[0]];
      case ProgramId: return grid_[kGridAxes + op.attributes[0]];
      case Arange:
        return out_.map(dtype, shape, {},
                        [&](const Values&) { return out_.from_index(out_.position(0), dtype); });
      case MultipleOf: return operands[0];
      case Broadcast:
        if (operands[0].shape == shape) return operands[0];
        if (operands[0].shape.empty()) return out_.fill(operands[0], shape);
        return out_.map(dtype, shape, operands, [](const Values& each) { return each[0]; });
      case Reshape: return reshape(operands[0], shape);
      case Permute: {
        const Value into = out_.empty(dtype, shape);
        return {out_.define("linalg.transpose ins({}) outs({}) permutation = [{}]", typed(operands),
                            typed({into}), joined(words(op.attributes))),
                dtype, shape};
      }
      case Join: return join(operands[0], operands[1], shape);
      case Gather: return gather(operands[0], operands[1], op.attributes[0]);
      case Dot:
        return {
            out_.define("linalg.matmul ins({}) outs({}) -> {}", typed({operands[0], operands[1]}),
                        typed({operands[2]}), operands[2].type()),
            dtype, shape};
      case Load: return load_elements(out_, memory(op), operands);
      case BlockLoad: return load_block(out_, memory(op), operands, shape);
      default:
        check_elementwise(op);
        return out_.map(dtype, shape, operands,
                        [&](const Values& each) { return compute(out_, op, each, dtype); });
    }
  }

  void check_elementwise(const Instruction& op) const {
    using enum ir::MathFunction;
    const bool takes_pointer = function_.type(op.operands.back()).pointer;
    const bool gives_pointer = function_.type(op.result()).pointer;
    if (takes_pointer && !gives_pointer) refuse(op, "uses the address in a pointer as a number");
    if (op.opcode == Bitcast && gives_pointer && !takes_pointer) {
      refuse(op, "makes a pointer from an integer");
    }
    if (op.opcode == Bitcast && gives_pointer) {
      const DType from = stored(function_.type(op.operands[0]).element);
      const DType to = stored(function_.type(op.result()).element);
      if (element_name(from) != element_name(to)) {
        refuse(op, format("casts a pointer to {} into one to {}", info(from).ir_name,
                          info(to).ir_name));
      }
    }
    if (op.opcode != Math) return;
    const auto function = static_cast<ir::MathFunction>(op.attributes[0]);
    if (function == Erfc || function == Lgamma || function == Hypot) {
      refuse(op, format("calls {}, which MLIR's math dialect lacks", name(function)));
    }
  }

  const Memory& memory(const Instruction& access) const {
    const passes::Origins& origins = origins_[access.operands[0].id];
    if (origins.size() != 1 || origins.contains(passes::kUnknownOrigin)) {
      refuse(access, "chooses at run time which argument a pointer points into");
    }
    return memories_[*origins.begin()];
  }

  // Rearranging.

  Words place(size_t rank) {
    Words indices;
    for (size_t i = 0; i < rank; ++i) indices.push_back(out_.position(i));
    return indices;
  }

  Value reshape(Value x, const Shape& shape) {
    if (x.shape == shape) return x;
    if (x.shape.empty()) return out_.fill(x, shape);
    if (shape.empty()) return out_.extract(x, Words(x.shape.size(), out_.index(0)));
    const auto all_of = [](size_t rank) {
      Words dims;
      for (size_t i = 0; i < rank; ++i) dims.push_back(std::to_string(i));
      return joined(dims);
    };
    if (x.shape.size() > 1) {
      const Value flat = out_.new_value(x.element, {product(shape)});
      out_.line("{} = tensor.collapse_shape {} [[{}]] : {} into {}", flat, x,
                all_of(x.shape.size()), x.type(), flat.type());
      x = flat;
    }
    if (shape.size() == 1) return x;
    Value result = out_.new_value(x.element, shape);
    out_.line("{} = tensor.expand_shape {} [[{}]] output_shape [{}] : {} into {}", result, x,
              all_of(shape.size()), joined(words(shape)), x.type(), result.type());
    return result;
  }

  Value join(const Value& a, const Value& b, const Shape& shape) {
    Shape column = shape;
    column.back() = 1;
    const Values columns{reshape(a, column), reshape(b, column)};
    return out_.map(a.element, shape, columns, [&](const Values& each) {
      const Value side = out_.from_index(out_.position(shape.size() - 1), DType::Bool);
      return out_.select(side, each[1], each[0]);
    });
  }

  /// The elements at `index` along `axis`, which the result lacks.
  Value pick(const Value& x, size_t axis, int64_t index) {
    Shape shape = x.shape;
    shape.erase_at(axis);
    return out_.map(x.element, shape, {}, [&](const Values&) {
      Words indices = place(shape.size());
      indices.insert(indices.begin() + static_cast<int64_t>(axis), out_.index(index));
      return out_.extract(x, indices);
    });
  }

  void split(const Instruction& op, const Value& x) {
    for (const int side : {0, 1}) values_[op.results[side].id] = pick(x, x.shape.size() - 1, side);
  }

  Value gather(const Value& source, const Value& indices, size_t axis) {
    return out_.map(source.element, indices.shape, {indices}, [&](const Values& each) {
      Value index = out_.apply("arith.maxsi", {each[0], out_.number(0, DType::Int32)});
      index = out_.apply("arith.minsi", {index, out_.number(source.shape[axis] - 1, DType::Int32)});
      Words at = place(source.shape.size());
      at[axis] = out_.index(index);
      return out_.extract(source, at);
    });
  }

  // Reductions.

  Value without_first(const Value& x, size_t axis) {
    Value rest = out_.new_value(x.element, x.shape);
    --rest.shape[axis];
    Shape offsets(x.shape.size(), 0);
    offsets[axis] = 1;
    out_.line("{} = tensor.extract_slice {}[{}] [{}] [{}] : {} to {}", rest, x,
              joined(words(offsets)), joined(words(rest.shape)), joined(Words(offsets.size(), "1")),
              x.type(), rest.type());
    return rest;
  }

  /// `linalg.reduce` needs a value to start from. A sum starts from zero, and any other from the
  /// first element, which then is left out unless meeting it twice does no harm.
  void reduce(const Instruction& op, Values inputs) {
    const auto axis = static_cast<size_t>(op.attributes[0]);
    const size_t count = inputs.size();
    if (inputs[0].shape[axis] == 1) {
      for (size_t i = 0; i < count; ++i) values_[op.results[i].id] = pick(inputs[i], axis, 0);
      return;
    }
    const ir::Region& region = op.regions[0];
    const std::optional<ir::Opcode> sole = ir::sole_opcode(region);
    const Shape& shape = function_.type(op.results[0]).shape;
    Values starts;
    Words start_types;
    for (Value& input : inputs) {
      const DType dtype = input.element;
      // -0.0 is what leaves every float as it is.
      const Value start =
          sole == Add ? out_.constant(is_float(dtype) ? encode_float(-0.0, dtype) : 0, dtype)
                      : pick(input, axis, 0);
      starts.push_back(start.shape.empty() ? out_.fill(start, shape) : start);
      start_types.push_back(Writer::tensor_type(starts.back()));
      if (sole != Add && !(sole >= Min && sole <= Or)) input = without_first(input, axis);
    }
    const Values results = declare(op.results);
    const Values totals = declare(region.arguments.list().first(count));
    const Values items = declare(region.arguments.list().last(count));
    out_.line("{} = linalg.reduce ins({}) outs({} : {}) dimensions = [{}] ({}, {}) {{",
              names(results), typed(inputs), names(starts), joined(start_types), axis,
              declared(items), declared(totals));
    out_.line("linalg.yield {}", typed(visit(region)));
    out_.line("}}");
    if (!shape.empty()) return;
    for (size_t i = 0; i < count; ++i) values_[op.results[i].id] = out_.extract(results[i], {});
  }

  // Control flow.

  /// "%0, %1 = ", or nothing.
  static std::string assignment(const Values& results) {
    return results.empty() ? "" : names(results) + " = ";
  }

  static std::string initialised(const Values& arguments, List<Value> initial) {
    Words pairs;
    for (size_t i = 0; i < arguments.size(); ++i) {
      pairs.push_back(format("{} = {}", arguments[i], initial[i]));
    }
    return joined(pairs);
  }

  /// As `ir::trip_count`, on i64.
  Value trip_count(const Value& start, const Value& stop, const Value& step) {
    const Value zero = out_.number(0);
    const Value one = out_.number(1);
    const Value rising = out_.compare("sgt", step, zero);
    const Value low = out_.select(rising, start, stop);
    const Value high = out_.select(rising, stop, start);
    const Value stride = out_.apply("arith.maxui", {out_.apply("math.absi", {step}), one});
    const Value span = out_.apply("arith.subi", {out_.apply("arith.subi", {high, low}), one});
    const Value count = out_.apply("arith.addi", {out_.apply("arith.divui", {span, stride}), one});
    const Value runs =
        out_.apply("arith.andi", {out_.compare("slt", low, high), out_.compare("ne", step, zero)});
    return out_.select(runs, count, zero);
  }

  /// `scf.for` only counts up, and its counter could wrap. Where either matters, it counts rounds.
  void counted_loop(const Instruction& op, const Values& operands) {
    const ir::Region& body = op.regions[0];
    const DType dtype = operands[0].element;
    const std::optional<int64_t> step = operands[2].constant;
    const bool direct = step == 1 || (step > 0 && size_of(dtype) < 8);
    Values wide;
    Words bounds;
    for (size_t i = 0; i < 3; ++i) {
      if (direct) bounds.push_back(out_.index(operands[i]));
      if (!direct) wide.push_back(convert(out_, operands[i], DType::Int64));
    }
    if (!direct) {
      bounds = {out_.index(0), out_.index(trip_count(wide[0], wide[1], wide[2])), out_.index(1)};
    }
    const Values results = declare(op.results);
    const Values carried = declare(body.arguments.list().drop_front());
    const std::string round = out_.new_name();
    out_.line("{}scf.for {} = {} to {} step {}{} {{", assignment(results), round, bounds[0],
              bounds[1], bounds[2],
              results.empty() ? ""
                              : format(" iter_args({}) -> ({})",
                                       initialised(carried, List<Value>(operands).drop_front(3)),
                                       types(results)));
    Value counter = out_.from_index(round, dtype);
    if (!direct) {
      counter =
          out_.apply("arith.addi", {operands[0], out_.apply("arith.muli", {counter, operands[2]})});
    }
    values_[body.arguments[0].id] = counter;
    out_.line("scf.yield {}", typed(visit(body)));
    out_.line("}}");
  }

  void open_loop(const Instruction& op, const Values& operands) {
    const Values results = declare(op.results);
    const Values tested = declare(op.regions[0].arguments);
    out_.line("{0}scf.while ({1}) : ({2}) -> ({2}) {{", assignment(results),
              initialised(tested, operands), types(results));
    out_.line("scf.condition({}) {}", visit(op.regions[0])[0], typed(tested));
    out_.line("}} do {{");
    out_.line("^bb0({}):", declared(declare(op.regions[1].arguments)));
    out_.line("scf.yield {}", typed(visit(op.regions[1])));
    out_.line("}}");
  }

  void branch(const Instruction& op, const Value& condition) {
    const Values results = declare(op.results);
    out_.line("{}scf.if {} -> ({}) {{", assignment(results), condition, types(results));
    out_.line("scf.yield {}", typed(visit(op.regions[0])));
    out_.line("}} else {{");
    out_.line("scf.yield {}", typed(visit(op.regions[1])));
    out_.line("}}");
  }

  const ir::Function& function_;
  std::vector<passes::Origins> origins_;
  Values values_;
  std::vector<Memory> memories_;  ///< By parameter.
  Values grid_;                   ///< The sizes, and then this program's place.
  Writer out_;
};

}  // namespace

std::string to_linalg(const ir::Function& function) {
  ir::verify(function);
  for (const ir::Type& type : function.types) {
    if (is_float(type.element) && size_of(type.element) == 1) {
      fail<NotImplementedError>(
          "kernel '{}' has no Linalg form, because it uses the 8-bit float {}", function.name,
          info(type.element).ir_name);
    }
  }
  const std::vector<DType> halves{DType::Float16, DType::BFloat16};
  const ir::Function prepared = passes::prepare(
      function, {{passes::kExpandableMath.begin(), passes::kExpandableMath.end()}, halves, halves});
  return Exporter(prepared).run();
}

}  // namespace rushlight::compiler::linalg
