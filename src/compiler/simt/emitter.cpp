#include "rushlight/compiler/simt/emitter.h"

#include <algorithm>

#include "rushlight/compiler/simt/prune.h"
#include "rushlight/ir/evaluate.h"

namespace rushlight::compiler::simt {
namespace {

using ir::Opcode;

template <class T>
void append_bytes(std::string& key, List<T> items) {
  key.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T));
}

/// A Div or Rem of 32-bit integers, whose only division needs nothing but the divisor.
Value by_reciprocal(Emitter& emit, Opcode opcode, Value dividend, Value divisor) {
  const DType dtype = emit.type(dividend);
  const auto magnitude = [&](Value value) {
    return dtype == kU32 ? value : emit.convert(emit.scalar(Opcode::Abs, dtype, {value}), kU32);
  };
  const Value n = magnitude(dividend);
  const Value d = magnitude(divisor);
  // The guess is right or one too small. For a divisor of 0 it is 0, and stays so.
  const Value guess =
      emit.binary(Opcode::MulHi, n, emit.binary(Opcode::Div, emit.u32(UINT32_MAX), d));
  const Value is_short =
      emit.less(emit.subtract(d, emit.u32(1)), emit.subtract(n, emit.multiply(guess, d)));
  Value quotient = emit.convert(emit.select(is_short, emit.add(guess, emit.u32(1)), guess), dtype);
  const Value zero = emit.constant(dtype, 0);
  if (dtype != kU32) {
    quotient = emit.select(emit.less(emit.binary(Opcode::Xor, dividend, divisor), zero),
                           emit.subtract(zero, quotient), quotient);
  }
  if (opcode == Opcode::Div) return quotient;
  return emit.select(emit.binary(Opcode::Eq, divisor, zero), zero,
                     emit.subtract(dividend, emit.multiply(quotient, divisor)));
}

}  // namespace

SmallVector<DType, 4> word_types(int64_t bytes) {
  return bytes < 4 ? SmallVector<DType, 4>{unsigned_type(bytes)}
                   : SmallVector<DType, 4>(bytes / 4, kU32);
}

Emitter::Emitter(std::string name, int32_t warps)
    : program_{.name = std::move(name), .warps = warps}, open_(1) {}

Program Emitter::finish() {
  program_.body = close_region({});
  prune(program_);
  return std::move(program_);
}

Value Emitter::new_value(DType dtype, size_t depth) {
  // LLVM and the driver take more than linear time.
  constexpr size_t kMostValues = 1 << 16;
  if (program_.types.size() == kMostValues) {
    fail<ValueError>(
        "kernel '{}' is too large for a GPU: each thread would compute more than {} values. Use "
        "smaller tiles, or more warps",
        program_.name, kMostValues);
  }
  program_.types.push_back(dtype);
  known_.push_back({depth});
  return {static_cast<int32_t>(known_.size() - 1)};
}

Value Emitter::parameter(DType dtype) {
  open_.front().region.arguments.push_back(new_value(dtype, 0));
  return open_.front().region.arguments.back();
}

Value Emitter::pure(Op op, DType result, List<Value> operands, IntList attributes, Opcode opcode) {
  std::string key{static_cast<char>(op), static_cast<char>(opcode), static_cast<char>(result)};
  append_bytes(key, operands);
  append_bytes(key, attributes);
  const auto [entry, is_new] = made_.try_emplace(key);
  if (!is_new) return entry->second;

  size_t needed = 0;
  for (const Value operand : operands) needed = std::max(needed, known_[operand.id].depth);
  // Work that only one side of a branch needs stays there.
  size_t depth = operands.empty() ? 0 : open_.size() - 1;
  while (depth > needed && open_[depth].scope == Scope::Loop) --depth;
  entry->second = new_value(result, depth);
  open_[depth].region.body.push_back({op, opcode, {entry->second}, operands, attributes});
  open_[depth].keys.push_back(std::move(key));
  return entry->second;
}

Values Emitter::append(Op op, List<DType> results, List<Value> operands, IntList attributes,
                       std::vector<Region> regions) {
  Values values;
  for (const DType dtype : results) values.push_back(new_value(dtype, open_.size() - 1));
  open_.back().region.body.push_back(
      {op, Opcode::Constant, values, operands, attributes, std::move(regions)});
  return values;
}

std::vector<DType> Emitter::types_of(List<Value> values) const {
  std::vector<DType> types;
  for (const Value value : values) types.push_back(type(value));
  return types;
}

Values Emitter::open_region(Scope scope, List<DType> arguments) {
  Region& region = open_.emplace_back(Open{scope}).region;
  for (const DType dtype : arguments)
    region.arguments.push_back(new_value(dtype, open_.size() - 1));
  return region.arguments;
}

Region Emitter::close_region(List<Value> yields) {
  for (const std::string& key : open_.back().keys) made_.erase(key);
  Region region = std::move(open_.back().region);
  open_.pop_back();
  region.yields = yields;
  return region;
}

void Emitter::branch(Value condition, FunctionRef<void()> then, FunctionRef<void()> otherwise) {
  if (const auto known = constant_bits(condition)) {
    (*known != 0 ? then : otherwise)();
    return;
  }
  std::vector<Region> sides;
  for (const FunctionRef<void()>& side : {then, otherwise}) {
    open_region(Scope::Branch, {});
    side();
    sides.push_back(close_region({}));
  }
  append(Op::If, {}, {condition}, {}, std::move(sides));
}

Value Emitter::constant(DType dtype, int64_t bits) {
  const uint64_t canonical = ir::truncate_bits(bits, dtype);
  const Value value = pure(Op::Scalar, dtype, {}, {static_cast<int64_t>(canonical)});
  known_[value.id].constant = canonical;
  return value;
}

Value Emitter::fold(Opcode opcode, DType result, List<Value> operands) {
  if (opcode == Opcode::Select) {
    if (const auto condition = constant_bits(operands[0])) return operands[*condition != 0 ? 1 : 2];
    return operands[1] == operands[2] ? operands[1] : Value{};
  }
  if (opcode == Opcode::Convert && type(operands[0]) == result) return operands[0];
  const auto a = constant_bits(operands[0]);
  const auto b = constant_bits(operands.back());
  if (a && b && operands.size() <= 2 && opcode != Opcode::Math) {
    const ir::Evaluator evaluate = ir::evaluator(opcode, type(operands.back()), result);
    return constant(result, static_cast<int64_t>(evaluate(*a, *b, 0)));
  }
  if (is_float(type(operands[0])) || (!a && !b)) return {};
  const uint64_t bits = a.value_or(b.value_or(0));
  const Value other = a ? operands.back() : operands[0];
  switch (opcode) {
    case Opcode::Add:
    case Opcode::Or:
    case Opcode::Xor: return bits == 0 ? other : Value{};
    case Opcode::Sub:
    case Opcode::Shl:
    case Opcode::Shr: return b == 0U ? other : Value{};
    case Opcode::Div: return b == 1U ? other : Value{};
    case Opcode::Mul:
    case Opcode::And: {
      const uint64_t neutral = opcode == Opcode::Mul ? 1 : ir::truncate_bits(~uint64_t{0}, result);
      if (bits == 0) return constant(result, 0);
      return bits == neutral ? other : Value{};
    }
    default: return {};
  }
}

Value Emitter::scalar(Opcode opcode, DType result, List<Value> operands, IntList attributes) {
  const Value folded = operands.empty() ? Value{} : fold(opcode, result, operands);
  if (folded) return folded;
  // The driver's compiler would work out the reciprocal again in each round of a loop.
  if ((opcode == Opcode::Div || opcode == Opcode::Rem) &&
      (result == kU32 || result == DType::Int32) && open_.back().scope == Scope::Loop &&
      !constant_bits(operands[1]) && known_[operands[1].id].depth < known_[operands[0].id].depth) {
    return by_reciprocal(*this, opcode, operands[0], operands[1]);
  }
  return pure(Op::Scalar, result, operands, attributes, opcode);
}

Value Emitter::binary(Opcode opcode, Value a, Value b) {
  invariant(type(a) == type(b), "the operands of a per-thread instruction differ in type");
  return scalar(opcode, is_comparison(opcode) ? kBool : type(a), {a, b});
}

Value Emitter::select(Value condition, Value if_true, Value if_false) {
  return scalar(Opcode::Select, type(if_true), {condition, if_true, if_false});
}

Value Emitter::convert(Value value, DType dtype) { return scalar(Opcode::Convert, dtype, {value}); }

Value Emitter::pack(DType dtype, List<Value> parts) {
  if (parts.size() == 1) return bitcast(parts[0], dtype);
  const Value whole = known_[parts[0].id].whole;
  bool reassembles = whole && size_of(type(whole)) == size_of(dtype);
  std::optional<uint64_t> bits = 0;
  Values bytes;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Known part = known_[parts[i].id];
    reassembles = reassembles && part.whole == whole && part.field == static_cast<int64_t>(i);
    if (bits && part.constant) {
      *bits |= *part.constant << (8 * size_of(type(parts[i])) * i);
    } else {
      bits.reset();
    }
    bytes.push_back(type(parts[i]) == kBool ? convert(parts[i], DType::UInt8) : parts[i]);
  }
  if (bits) return constant(dtype, static_cast<int64_t>(*bits));
  return reassembles ? bitcast(whole, dtype) : pure(Op::Pack, dtype, bytes);
}

Value Emitter::extract(DType dtype, Value whole, int64_t index) {
  if (type(whole) == dtype) return whole;
  if (dtype == kBool) return convert(extract(DType::UInt8, whole, index), kBool);
  if (type(whole) == kBool) return bitcast(convert(whole, DType::UInt8), dtype);
  const Known source = known_[whole.id];
  if (source.constant) {
    return constant(dtype, static_cast<int64_t>(*source.constant >> (8 * size_of(dtype) * index)));
  }
  if (source.whole && size_of(type(source.whole)) == size_of(type(whole))) {
    return extract(dtype, source.whole, index);
  }
  const Value field = pure(Op::Extract, dtype, {whole}, {index});
  known_[field.id].whole = whole;
  known_[field.id].field = index;
  return field;
}

Values Emitter::to_words(List<Value> elements) {
  const int64_t bytes = size_of(type(elements[0]));
  Values words;
  if (bytes == 8) {
    for (const Value element : elements)
      words.append({extract(kU32, element, 0), extract(kU32, element, 1)});
    return words;
  }
  const auto types = word_types(bytes * std::ssize(elements));
  const size_t each = elements.size() / types.size();
  for (size_t i = 0; i < types.size(); ++i)
    words.push_back(pack(types[i], elements.slice(i * each, each)));
  return words;
}

Values Emitter::from_words(List<Value> words, DType dtype) {
  Values elements;
  if (size_of(dtype) == 8) {
    for (size_t i = 0; i < words.size(); i += 2) elements.push_back(pack(dtype, words.slice(i, 2)));
    return elements;
  }
  for (const Value word : words) {
    for (int64_t i = 0; i < size_of(type(word)) / size_of(dtype); ++i)
      elements.push_back(extract(dtype, word, i));
  }
  return elements;
}

Value Emitter::linear(Value source, List<Bits> images) {
  // The bits that move by the same distance take one mask and one shift.
  std::array<Bits, 64> moved{};
  for (size_t from = 0; from < images.size(); ++from) {
    for (const Bits to : each_bit(images[from])) moved[32 + log2_of(to) - from] |= Bits{1} << from;
  }
  Value result = u32(0);
  for (int distance = -32; distance < 32; ++distance) {
    if (moved[32 + distance] == 0) continue;
    const Value field = both(source, u32(moved[32 + distance]));
    result =
        binary(Opcode::Xor, result,
               binary(distance < 0 ? Opcode::Shr : Opcode::Shl, field, u32(std::abs(distance))));
  }
  return result;
}

Value Emitter::of_thread(const Layout& layout) {
  if (layout.lanes() != 0) return linear(thread_id(), layout.threads);
  return linear(warp_id(), List<Bits>(layout.threads).drop_front(kLaneBits));
}

Value Emitter::thread_lacks(Bits bits) {
  return binary(Opcode::Eq, both(thread_id(), u32(bits)), u32(0));
}

Value Emitter::shuffle(Value value, Bits distance) {
  if (constant_bits(value)) return value;
  Values words = to_words({value});
  for (Value& word : words) {
    word = convert(pure(Op::Shuffle, kU32, {convert(word, kU32)}, {distance}), type(word));
  }
  return from_words(words, type(value))[0];
}

}  // namespace rushlight::compiler::simt
