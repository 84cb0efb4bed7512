#include "rushlight/compiler/llvm/writer.h"

#include <algorithm>

namespace rushlight::compiler::llvm {
namespace {

Value uniform(const Type& type, const std::string& scalar) {
  return {type, type.lanes == 0 ? scalar : format("splat ({} {})", type.element, scalar)};
}

}  // namespace

std::string to_string(const Type& type) {
  return type.lanes == 0 ? type.element : format("<{} x {}>", type.lanes, type.element);
}

std::string mangled(const Type& type) {
  std::string name = type.element;
  if (name == "half") name = "f16";
  if (name == "bfloat") name = "bf16";
  if (name == "float") name = "f32";
  if (name == "double") name = "f64";
  if (name == "ptr") name = "p0";
  if (name.starts_with("ptr addrspace(")) name = format("p{}", name[name.size() - 2]);
  return type.lanes == 0 ? name : format("v{}{}", type.lanes, name);
}

Type integer_type(int64_t bits, int64_t lanes) { return {format("i{}", bits), lanes}; }

Type register_type(DType dtype, int64_t lanes) {
  return dtype == DType::Bool ? Type{"i1", lanes} : memory_type(dtype, lanes);
}

Type memory_type(DType dtype, int64_t lanes) {
  if (dtype == DType::Float32) return {"float", lanes};
  if (dtype == DType::Float64) return {"double", lanes};
  return integer_type(8 * size_of(dtype), lanes);
}

std::string to_string(const Value& value) { return to_string(value.type) + ' ' + value.name; }

Value integer(const Type& type, int64_t value) { return uniform(type, std::to_string(value)); }

Value constant(DType dtype, uint64_t bits, int64_t lanes) {
  const Type type = register_type(dtype, lanes);
  if (dtype == DType::Float32) return uniform(type, format("bitcast (i32 {} to float)", bits));
  if (dtype == DType::Float64) return uniform(type, format("0x{:016X}", bits));
  return integer(type, static_cast<int64_t>(bits));
}

Value integers(std::string element, List<int64_t> values) {
  std::string text;
  for (const int64_t value : values) {
    text += text.empty() ? "<" : ", ";
    text += element + ' ' + (value < 0 && element == "i32" ? "poison" : std::to_string(value));
  }
  return {{std::move(element), static_cast<int64_t>(values.size())}, text + '>'};
}

std::string to_string(Label label) { return format("label %b{}", label.id); }

void Writer::begin_function(std::string_view header) {
  block_ = new_label();
  lines_ = {format("define {} {{\nb{}:", header, block_.id)};
}

void Writer::end_function() {
  for (const std::string& line : lines_) {
    if (&line != lines_.data() && line.back() != ':') functions_ += "  ";
    functions_ += line;
    functions_ += '\n';
  }
  functions_ += "}\n";
  lines_.clear();
}

void Writer::declare(const std::string& line) {
  if (std::find(declarations_.begin(), declarations_.end(), line) == declarations_.end()) {
    declarations_.push_back(line);
  }
}

std::string Writer::text() const {
  std::string text = functions_;
  for (const std::string& line : declarations_) text += line + '\n';
  return text;
}

Value Writer::define(const Type& type, std::string_view instruction) {
  Value value{type, format("%v{}", ++values_)};
  statement("{} = {}", value.name, instruction);
  return value;
}

Value Writer::binary(std::string_view operation, const Value& a, const Value& b) {
  return emit(a.type, "{} {}, {}", operation, a, b.name);
}

Value Writer::compare(std::string_view predicate, const Value& a, const Value& b) {
  return emit(a.type.with_element("i1"), "{} {}, {}", predicate, a, b.name);
}

Value Writer::cast(std::string_view operation, const Value& value, const Type& to) {
  return value.type == to ? value : emit(to, "{} {} to {}", operation, value, to);
}

Value Writer::select(const Value& condition, const Value& if_true, const Value& if_false) {
  return emit(if_true.type, "select {}, {}, {}", condition, if_true, if_false);
}

Value Writer::call(const Type& result, std::string_view function, List<Value> arguments,
                   std::string_view attributes) {
  std::string types;
  std::string values;
  for (const Value& argument : arguments) {
    const char* separator = types.empty() ? "" : ", ";
    types += separator + to_string(argument.type);
    values += separator + to_string(argument);
  }
  declare(format("declare {} @{}({}) {}", result, function, types, attributes));
  if (result.element != "void") return emit(result, "call {} @{}({})", result, function, values);
  statement("call void @{}({})", function, values);
  return {};
}

Value Writer::intrinsic(std::string_view name, List<Value> arguments) {
  const Type& type = arguments[0].type;
  return call(type, format("llvm.{}.{}", name, mangled(type)), arguments);
}

Value Writer::offset(const Type& element, const Value& pointer, const Value& count) {
  if (count.name == "0") return pointer;
  return emit(pointer.type.with_lanes(std::max(pointer.type.lanes, count.type.lanes)),
              "getelementptr {}, {}, {}", element, pointer, count);
}

Value Writer::load(const Type& type, const Value& pointer, int64_t alignment) {
  return emit(type, "load {}, {}, align {}", type, pointer, alignment);
}

void Writer::store(const Value& value, const Value& pointer, int64_t alignment) {
  statement("store {}, {}, align {}", value, pointer, alignment);
}

Value Writer::allocate(const Type& type, int64_t count) {
  Value pointer{{"ptr"}, format("%v{}", ++values_)};
  lines_[0] += format("\n  {} = alloca {}, i32 {}", pointer.name, type, count);
  return pointer;
}

Value Writer::splat(const Value& scalar, int64_t lanes) {
  if (lanes == 0) return scalar;
  const Type type = scalar.type.with_lanes(lanes);
  if (scalar.name[0] != '%') return uniform(type, scalar.name);
  return emit(type, "shufflevector {}, {}, {}", insert(poison(type), scalar, int32(0)),
              poison(type), zero({"i32", lanes}));
}

Value Writer::extract(const Value& vector, const Value& lane) {
  return emit(vector.type.with_lanes(0), "extractelement {}, {}", vector, lane);
}

Value Writer::insert(const Value& vector, const Value& scalar, const Value& lane) {
  return emit(vector.type, "insertelement {}, {}, {}", vector, scalar, lane);
}

Value Writer::shuffle(const Value& a, const Value& b, List<int64_t> lanes) {
  const Value picks = integers("i32", lanes);
  return emit(a.type.with_lanes(picks.type.lanes), "shufflevector {}, {}, {}", a, b, picks);
}

void Writer::begin_block(Label label) {
  statement("b{}:", label.id);
  block_ = label;
}

void Writer::jump(Label to) { statement("br {}", to); }

void Writer::branch(const Value& condition, Label if_true, Label if_false) {
  statement("br {}, {}, {}", condition, if_true, if_false);
}

Phi Writer::phi(const Type& type) {
  const size_t line = lines_.size();
  return {emit(type, "phi {} ", type), line};
}

void Writer::add_incoming(const Phi& phi, const Value& value, Label from) {
  std::string& line = lines_[phi.line];
  line += format("{}[{}, %b{}]", line.back() == ']' ? ", " : "", value.name, from.id);
}

void Writer::when(const Value& condition, FunctionRef<void()> then) {
  const Label inside = new_label();
  const Label after = new_label();
  branch(condition, inside, after);
  begin_block(inside);
  then();
  jump(after);
  begin_block(after);
}

Values Writer::choose(const Value& condition, FunctionRef<Values()> then,
                      FunctionRef<Values()> otherwise) {
  Label sides[] = {new_label(), new_label()};
  const Label after = new_label();
  branch(condition, sides[0], sides[1]);
  Values yields[2];
  for (const int side : {0, 1}) {
    begin_block(sides[side]);
    yields[side] = side == 0 ? then() : otherwise();
    sides[side] = block_;
    jump(after);
  }
  begin_block(after);
  Values results;
  for (size_t i = 0; i < yields[0].size(); ++i) {
    const Phi merged = phi(yields[0][i].type);
    for (const int side : {0, 1}) add_incoming(merged, yields[side][i], sides[side]);
    results.push_back(merged.value);
  }
  return results;
}

Values Writer::repeat_while(const Values& carried, FunctionRef<Value(const Values&)> condition,
                            FunctionRef<Values(const Values&)> body) {
  const Label before = block_;
  const Label head = new_label();
  const Label inside = new_label();
  const Label after = new_label();
  jump(head);
  begin_block(head);
  std::vector<Phi> phis;
  Values current;
  for (const Value& initial : carried) {
    phis.push_back(phi(initial.type));
    add_incoming(phis.back(), initial, before);
    current.push_back(phis.back().value);
  }
  branch(condition(current), inside, after);
  begin_block(inside);
  const Values next = body(current);
  for (size_t i = 0; i < phis.size(); ++i) add_incoming(phis[i], next[i], block_);
  jump(head);
  begin_block(after);
  return current;
}

}  // namespace rushlight::compiler::llvm
