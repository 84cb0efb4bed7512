#include "rushlight/backends/plugin/threads.h"

#include <unordered_set>

#include "rushlight/ir/evaluate.h"

namespace rushlight::plugin {
namespace {

namespace simt = compiler::simt;
using ir::Opcode;
using ir::Value;
using ir::Values;

constexpr DType kBool = DType::Bool;
constexpr DType kByte = DType::UInt8;
constexpr DType kAddress = DType::Int64;

/// Writes either kind of source, whose values keep their numbers.
class Writer {
 public:
  explicit Writer(Listing& listing) : listing_(listing) {}

  void declare(DType dtype) {
    listing_.add_value({is_narrow_float(dtype) ? unsigned_type(size_of(dtype)) : dtype});
  }

  template <class Region>
  RushlightRegion region(const Region& source) {
    return listing_.region(source.arguments, [&] { return write_all(source); });
  }

  /// Of the source, if that is tile IR.
  const ir::Function* function = nullptr;

 private:
  DType dtype(Value value) const { return listing_.type(value).element; }
  Value fresh(DType dtype) { return listing_.add_value({dtype}); }

  Value put(Value result, Opcode opcode, const Values& operands, IntList attributes = {}) {
    listing_.append(step_of(opcode, {result}, operands, attributes));
    return result;
  }
  Value make(DType result, Opcode opcode, const Values& operands) {
    return put(fresh(result), opcode, operands);
  }
  Value binary(Opcode opcode, Value a, Value b) {
    return make(is_comparison(opcode) ? kBool : dtype(a), opcode, {a, b});
  }
  Value constant(DType dtype, int64_t bits) {
    return put(fresh(dtype), Opcode::Constant, {},
               {static_cast<int64_t>(ir::truncate_bits(bits, dtype))});
  }
  Value convert(Value value, DType to) {
    return dtype(value) == to ? value : make(to, Opcode::Convert, {value});
  }
  Value bits_of(Value value) {
    const DType word = unsigned_type(size_of(dtype(value)));
    return dtype(value) == word ? value : make(word, Opcode::Bitcast, {value});
  }
  Value moved(Value address, int64_t bytes) {
    return bytes == 0 ? address : binary(Opcode::Add, address, constant(dtype(address), bytes));
  }

  template <class Region>
  Values write_all(const Region& source) {
    for (const auto& instruction : source.body) write(instruction);
    return source.yields;
  }

  void scalar(const auto& op) {
    if (op.opcode == Opcode::Constant && op.attributes[0] == 1) ones_.insert(op.result().id);
    put(op.result(), op.opcode, op.operands, op.attributes);
  }

  void control(Opcode opcode, const auto& op) {
    if (opcode == Opcode::For) return count(op);
    Listing::Step step = step_of(opcode, op.results, op.operands, {});
    for (const auto& inner : op.regions) step.regions.push_back(region(inner));
    listing_.append(std::move(step));
  }

  /// A For becomes a While. Its counter stops at the bound, rather than wrap around.
  void count(const auto& loop) {
    const auto& body = loop.regions[0];
    const Value stop = loop.operands[1];
    const Value step = loop.operands[2];
    const DType type = dtype(step);
    const bool is_by_one = ones_.contains(step.id);
    const Value zero = constant(type, 0);
    const Value rises = binary(Opcode::Gt, step, zero);
    const auto either = [&](Value up, Value down) {
      return make(dtype(up), Opcode::Select, {rises, up, down});
    };

    Values tested;
    for (const Value argument : body.arguments) tested.push_back(fresh(dtype(argument)));
    Listing::Step listed{"while", {fresh(type)}, {loop.operands[0]}};
    listed.results.append(loop.results);
    listed.operands.append(loop.operands.list().drop_front(3));
    listed.regions.push_back(listing_.region(tested, [&] {
      const Value below = binary(Opcode::Lt, tested[0], stop);
      if (is_by_one) return Values{below};
      const Value above = binary(Opcode::Gt, tested[0], stop);
      return Values{either(below, binary(Opcode::And, above, binary(Opcode::Lt, step, zero)))};
    }));
    listed.regions.push_back(listing_.region(body.arguments, [&] {
      const Values carried = write_all(body);
      const Value counter = body.arguments[0];
      Values yields{binary(Opcode::Add, counter, step)};
      if (!is_by_one) {
        const Value left =
            either(binary(Opcode::Sub, stop, counter), binary(Opcode::Sub, counter, stop));
        const Value stride = either(step, binary(Opcode::Sub, zero, step));
        const Value goes_on = binary(Opcode::Gt, bits_of(left), bits_of(stride));
        yields[0] = make(type, Opcode::Select, {goes_on, yields[0], stop});
      }
      yields.append(carried);
      return yields;
    }));
    listing_.append(std::move(listed));
  }

  void write(const ir::Instruction& op) {
    const Values& from = op.operands;
    switch (op.opcode) {
      case Opcode::Offset: {
        const Value size = constant(kAddress, size_of(function->type(from[0]).element));
        put(op.result(), Opcode::Add,
            {from[0], binary(Opcode::Mul, convert(from[1], kAddress), size)});
        return;
      }
      case Opcode::Load:
        if (dtype(op.result()) != kBool) return scalar(op);
        put(op.result(), Opcode::Convert,
            {make(kByte, Opcode::Load, {from[0], from[1], convert(from[2], kByte)})});
        return;
      case Opcode::Store: {
        const Value value = dtype(from[2]) == kBool ? convert(from[2], kByte) : from[2];
        return listing_.append({"store", {}, {from[0], from[1], value}});
      }
      case Opcode::Atomic: {
        const bool orders = op.attributes.size() == 1;
        if (orders) listing_.append({"fence"});
        put(op.result(), Opcode::Atomic, from, {op.attributes[0]});
        if (orders) listing_.append({"fence"});
        return;
      }
      default: break;
    }
    if (is_control_flow(op.opcode)) return control(op.opcode, op);
    invariant(op.opcode <= Opcode::Math && function->type(op.result()).is_scalar(),
              "a serial kernel has a tile");
    scalar(op);
  }

  void write(const simt::Instruction& op) {
    using simt::Op;
    const Values& from = op.operands;
    switch (op.op) {
      case Op::Scalar: return scalar(op);
      case Op::ThreadId: return listing_.append({"thread_id", op.results});
      case Op::WarpId: {
        const Value thread = fresh(DType::UInt32);
        listing_.append({"thread_id", {thread}});
        put(op.result(), Opcode::Shr, {thread, constant(DType::UInt32, simt::kLaneBits)});
        return;
      }
      case Op::SharedBase: put(op.result(), Opcode::Constant, {}, op.attributes); return;
      case Op::Pack: return pack(op);
      case Op::Extract: return extract(op);
      case Op::Shuffle: return listing_.append({"shuffle", op.results, from, op.attributes});
      case Op::LoadGlobal:
      case Op::LoadShared:
      case Op::StoreGlobal:
      case Op::StoreShared: return access(op);
      case Op::Atomic: put(op.result(), Opcode::Atomic, from, op.attributes); return;
      case Op::Fence: return listing_.append({"fence"});
      case Op::Barrier: return listing_.append({"barrier"});
      case Op::For: return control(Opcode::For, op);
      case Op::While: return control(Opcode::While, op);
      case Op::If: return control(Opcode::If, op);
      default: report_bug("a portable program has an instruction that only NVIDIA's chips have");
    }
  }

  void pack(const simt::Instruction& op) {
    const DType word = unsigned_type(size_of(dtype(op.result())));
    Value whole = convert(bits_of(op.operands[0]), word);
    for (int64_t i = 1; i < std::ssize(op.operands); ++i) {
      const Value part = convert(bits_of(op.operands[i]), word);
      const Value shift = constant(word, 8 * size_of(dtype(op.operands[i])) * i);
      whole = binary(Opcode::Or, whole, binary(Opcode::Shl, part, shift));
    }
    put(op.result(), Opcode::Bitcast, {whole});
  }

  void extract(const simt::Instruction& op) {
    const int64_t bytes = size_of(dtype(op.result()));
    Value field = bits_of(op.operands[0]);
    if (op.attributes[0] > 0)
      field = binary(Opcode::Shr, field, constant(dtype(field), 8 * bytes * op.attributes[0]));
    put(op.result(), Opcode::Bitcast, {convert(field, unsigned_type(bytes))});
  }

  /// One word at a time.
  void access(const simt::Instruction& op) {
    using simt::Op;
    const Values& from = op.operands;
    const List<Value> words = op.results.empty() ? from.list().drop_front(2) : op.results.list();
    for (int64_t i = 0; i < std::ssize(words); ++i) {
      const Value address = moved(from[0], op.attributes[0] + i * size_of(dtype(words[i])));
      if (op.op == Op::LoadShared) {
        listing_.append({"load_shared", {words[i]}, {address}});
      } else if (op.op == Op::LoadGlobal) {
        listing_.append({"load", {words[i]}, {address, from[1], from[2 + i]}});
      } else {
        listing_.append({op.op == Op::StoreShared ? "store_shared" : "store",
                         {},
                         {address, from[1], words[i]}});
      }
    }
  }

  Listing& listing_;
  std::unordered_set<int32_t> ones_;  ///< The constants that are 1.
};

}  // namespace

RushlightKernel list_threads(Listing& listing, const ir::Function& function) {
  Writer writer(listing);
  writer.function = &function;
  for (const ir::Type& type : function.types)
    writer.declare(type.pointer ? kAddress : type.element);
  return listing.finish(writer.region(function.body));
}

RushlightKernel list_threads(Listing& listing, const simt::Program& program) {
  Writer writer(listing);
  for (const DType dtype : program.types) writer.declare(dtype);
  return listing.finish(writer.region(program.body), program.threads(), program.shared_bytes);
}

}  // namespace rushlight::plugin
