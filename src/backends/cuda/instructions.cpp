#include "rushlight/backends/cuda/instructions.h"

#include "rushlight/backends/cuda/assembly.h"
#include "rushlight/compiler/llvm/elementwise.h"
#include "rushlight/compiler/passes/pipeline.h"
#include "rushlight/ir/builder.h"
#include "rushlight/ir/queries.h"
#include "rushlight/ir/tile.h"

namespace rushlight::cuda {
namespace {

using ir::AtomicKind;
using llvm::Value;
using llvm::Values;
using simt::Op;

std::string_view matrix_type(DType dtype) {
  if (dtype == DType::Int8) return "s8";
  if (size_of(dtype) == 1) return dtype == DType::Float8E5M2 ? "e5m2" : "e4m3";
  return dtype == DType::Float32 ? "tf32" : info(dtype).ir_name;
}

/// The operation and type of an `atom` that every supported chip has, or "" if there is none.
std::string native_atomic(AtomicKind kind, DType dtype) {
  const int64_t bits = 8 * size_of(dtype);
  if (kind == AtomicKind::Add && dtype == DType::Float16) return "add.noftz.f16";
  if (bits < 32) return "";
  switch (kind) {
    case AtomicKind::Add: return format("add.{}{}", is_float(dtype) ? 'f' : 'u', bits);
    case AtomicKind::Min:
    case AtomicKind::Max:
      return is_float(dtype) ? ""
                             : format("{}.{}{}", kind == AtomicKind::Min ? "min" : "max",
                                      is_signed(dtype) ? 's' : 'u', bits);
    case AtomicKind::And: return format("and.b{}", bits);
    case AtomicKind::Or: return format("or.b{}", bits);
    case AtomicKind::Xor: return format("xor.b{}", bits);
    case AtomicKind::Exchange: return format("exch.b{}", bits);
    default: return format("cas.b{}", bits);
  }
}

/// A binary `opcode` on any type. The passes know how to do it for narrow floats, so it is written
/// as a kernel that stores its result.
Value any_arithmetic(llvm::Writer& writer, ir::Opcode opcode, DType dtype, const Value& a,
                     const Value& b) {
  ir::Builder builder("update");
  const ir::Tiles parameters{ir::parameter(dtype), ir::parameter(dtype),
                             ir::pointer_parameter(dtype)};
  store(parameters[2], ir::elementwise(opcode, {parameters[0], parameters[1]}));
  const ir::Function function = passes::prepare(builder.finish());

  Values values(function.types.size());
  values[function.body.arguments[0].id] = a;
  values[function.body.arguments[1].id] = b;
  for (const ir::Instruction& instruction : List<ir::Instruction>(function.body.body).drop_back()) {
    Values operands;
    for (const ir::Value operand : instruction.operands) operands.push_back(values[operand.id]);
    values[instruction.result().id] =
        operands.empty()
            ? llvm::constant(function.type(instruction.result()).element, instruction.attributes[0])
            : llvm::elementwise(writer, function, instruction, operands);
  }
  return values[function.body.body.back().operands[2].id];
}

class InstructionWriter {
 public:
  InstructionWriter(llvm::Writer& writer, const simt::Program& program,
                    const simt::Instruction& instruction, List<Value> operands)
      : writer_(writer),
        program_(program),
        instruction_(instruction),
        operands_(operands),
        code_(writer) {}

  Values write() {
    switch (instruction_.op) {
      case Op::Shuffle:
        return {writer_.call({"i32"}, "llvm.nvvm.shfl.sync.bfly.i32",
                             {llvm::int32(-1), operands_[0], llvm::int32(attribute(0)),
                              llvm::int32(simt::kWarpSize - 1)})};
      case Op::Mma: return mma();
      case Op::LoadGlobal:
      case Op::LoadShared: return load();
      case Op::LoadMatrix: return load_matrix();
      case Op::StoreGlobal:
      case Op::StoreShared: return store();
      case Op::StoreMatrix: return store_matrix();
      case Op::Atomic: return {atomic()};
      case Op::CopyAsync: return copy_async();
      case Op::CommitCopies: return code_.emit("cp.async.commit_group;");
      case Op::WaitCopies: return code_.emit(format("cp.async.wait_group {};", attribute(0)));
      case Op::GroupMma: return group_mma();
      case Op::WaitGroupMma:
        if (!operands_.empty()) results();
        code_.preset(operands_);
        return code_.emit(format("wgmma.wait_group.sync.aligned {};", attribute(0)));
      case Op::Fence:
        return code_.emit(static_cast<simt::FenceKind>(attribute(0)) == simt::FenceKind::Device
                              ? "fence.acq_rel.gpu;"
                              : "fence.proxy.async.shared::cta;");
      case Op::Barrier:
        if (program_.paired && !instruction_.attributes.empty())
          return code_.emit(
              "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; "
              "barrier.cluster.wait;");
        return code_.emit(program_.feeder_warps == 0 || !instruction_.attributes.empty()
                              ? "bar.sync 0;"
                              : format("bar.sync 1, {};", program_.threads()));
      default: report_bug("a per-thread instruction has no PTX");
    }
  }

 private:
  int64_t attribute(size_t i) const { return instruction_.attributes[i]; }
  DType result_type() const { return program_.type(instruction_.result()); }
  std::string results() {
    return code_.results(llvm::register_type(result_type()), instruction_.results.size());
  }
  std::string address() { return format("[{}+{}]", code_.input(operands_[0]), attribute(0)); }
  std::string_view space() const {
    return operands_[0].type.element == "i64" ? "global" : "shared";
  }
  std::string word_suffix(List<ir::Value> words) const {
    return format("{}.b{}", words.size() > 1 ? format(".v{}", words.size()) : "",
                  8 * size_of(program_.type(words[0])));
  }
  /// No register is narrower than 16 bits.
  Values widened(List<Value> words) const {
    if (words[0].type.element == "i8") return {writer_.cast("zext", words[0], {"i16"})};
    return {words.begin(), words.end()};
  }

  Values load() {
    const bool bytes = size_of(result_type()) == 1;
    const std::string to = bytes ? code_.results({"i16"}, 1) : results();
    const std::string from = address();
    const std::string guard = instruction_.op == Op::LoadGlobal ? code_.guard(operands_[1]) : "";
    if (!guard.empty()) code_.preset(widened(operands_.drop_front(2)));
    const Values words = code_.emit(format("{}ld.{}{} {{{}}}, {};", guard, space(),
                                           word_suffix(instruction_.results), to, from));
    return bytes ? Values{writer_.cast("trunc", words[0], {"i8"})} : words;
  }

  Values store() {
    const std::string to = address();
    const std::string guard = code_.guard(operands_[1]);
    const std::string from = code_.inputs(widened(operands_.drop_front(2)));
    return code_.emit(format("{}st.{}{} {}, {{{}}};", guard, space(),
                             word_suffix(instruction_.operands.list().drop_front(2)), to, from));
  }

  Values load_matrix() {
    const std::string to = results();
    return code_.emit(format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {{{}}}, {};",
                             instruction_.results.size(), attribute(1) != 0 ? ".trans" : "", to,
                             address()));
  }

  Values store_matrix() {
    const std::string to = address();
    return code_.emit(format("stmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, {{{}}};",
                             operands_.size() - 1, attribute(1) != 0 ? ".trans" : "", to,
                             code_.inputs(operands_.drop_front())));
  }

  Values copy_async() {
    const std::string to = address();
    const std::string from = code_.input(operands_[1]);
    // As a predicate, the last operand says to ignore the source.
    const Value& count = operands_[2];
    const Value last = count.type.element == "i1"
                           ? writer_.binary("xor", count, llvm::constant(DType::Bool, 1))
                           : count;
    // Only whole vectors can bypass the first-level cache.
    return code_.emit(format("cp.async.{}.shared.global {}, [{}], {}, {};",
                             attribute(1) == simt::kVectorBytes ? "cg" : "ca", to, from,
                             attribute(1), code_.input(last)));
  }

  Values mma() {
    const auto dtype = static_cast<DType>(attribute(0));
    const std::string d = results();
    const std::string a = code_.inputs(operands_.first(4));
    const std::string b = code_.inputs(operands_.slice(4, 2));
    code_.preset(operands_.last(4));
    return code_.emit(format(
        "mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} {{{3}}}, {{{4}}}, {{{5}}}, {{{3}}};",
        32 / size_of(dtype), dtype == DType::Int8 ? "s32" : "f32", matrix_type(dtype), d, a, b));
  }

  /// One block, so that LLVM cannot put a move of the accumulators between the steps.
  Values group_mma() {
    const simt::GroupMma kind = simt::GroupMma::of(instruction_);
    const size_t count = instruction_.results.size();
    const std::string d = results();
    const bool integers = kind.element == DType::Int8;
    std::string options = integers ? "" : ", 1, 1";
    if (size_of(kind.element) == 2) {
      if (!kind.a_in_registers) options += kind.a_transposed ? ", 1" : ", 0";
      options += kind.b_transposed ? ", 1" : ", 0";
    }
    std::string text = "wgmma.fence.sync.aligned;";
    for (size_t first = count; first < operands_.size(); first += kind.operands_per_step()) {
      const List<Value> step = operands_.slice(first, kind.operands_per_step());
      const std::string a =
          kind.a_in_registers ? "{" + code_.inputs(step.drop_back()) + "}" : code_.input(step[0]);
      text += format(
          "\\0A\\09wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{3} {{{4}}}, {5}, {6}, {7}{8};",
          2 * count, 32 / size_of(kind.element), integers ? "s32" : "f32",
          matrix_type(kind.element), d, a, code_.input(step.back()),
          kind.from_zero && first == count ? 0 : 1, options);
    }
    if (!kind.from_zero) code_.preset(operands_.first(count));
    return code_.emit(text + "\\0A\\09wgmma.commit_group.sync.aligned;");
  }

  /// `values` are the operand, or the expected value and then the new one.
  Value atom(std::string_view operation, const Value& address, const Value& condition,
             List<Value> values) const {
    Assembly code(writer_);
    const std::string old = code.results(values[0].type, 1);
    const std::string place = code.input(address);
    const std::string operands = code.inputs(values);
    const std::string guard = code.guard(condition);
    code.preset({llvm::zero(values[0].type)});
    return code.emit(format("{}atom.relaxed.gpu.global.{} {}, [{}], {};", guard, operation, old,
                            place, operands))[0];
  }

  Value atomic() {
    const auto kind = static_cast<AtomicKind>(attribute(0));
    const std::string operation = native_atomic(kind, result_type());
    if (operation.empty()) {
      const Value none = llvm::zero(operands_[2].type);
      return writer_.choose(
          operands_[1], [&] { return Values{emulated_atomic(kind)}; },
          [&] { return Values{none}; })[0];
    }
    if (kind == AtomicKind::CompareExchange)
      return atom(operation, operands_[0], operands_[1], {operands_[3], operands_[2]});
    return atom(operation, operands_[0], operands_[1], {operands_[2]});
  }

  /// What the atomic leaves in memory where it finds `old`.
  Value updated(AtomicKind kind, const Value& old) const {
    if (const auto opcode = ir::combining_opcode(kind))
      return any_arithmetic(writer_, *opcode, result_type(), old, operands_[2]);
    if (kind == AtomicKind::Exchange) return operands_[2];
    return writer_.select(writer_.compare("icmp eq", old, operands_[3]), operands_[2], old);
  }

  /// Compares and swaps the word around the element until no other thread has got in between.
  Value emulated_atomic(AtomicKind kind) const {
    const DType dtype = result_type();
    const int64_t word_bytes = std::max<int64_t>(size_of(dtype), 4);
    const llvm::Type word = llvm::integer_type(8 * word_bytes);
    const llvm::Type field = llvm::integer_type(8 * size_of(dtype));
    const Value address = writer_.binary("and", operands_[0], llvm::int64(-word_bytes));
    const Value byte = writer_.binary("sub", operands_[0], address);
    const Value shift = writer_.cast("trunc", writer_.binary("shl", byte, llvm::int64(3)), word);
    const auto bits_in = [&](const Value& whole) {
      return writer_.cast("trunc", writer_.binary("lshr", whole, shift), field);
    };
    const auto element_in = [&](const Value& whole) {
      if (dtype == DType::Bool)
        return writer_.compare("icmp ne", bits_in(whole), llvm::zero(field));
      return writer_.cast("bitcast", bits_in(whole), llvm::register_type(dtype));
    };
    const Value always = llvm::constant(DType::Bool, 1);
    const Values last = writer_.repeat_while(
        {always, llvm::zero(word)}, [](const Values& state) { return state[0]; },
        [&](const Values& state) {
          const Value& guess = state[1];
          const Value next = writer_.cast(dtype == DType::Bool ? "zext" : "bitcast",
                                          updated(kind, element_in(guess)), field);
          const Value change =
              writer_.cast("zext", writer_.binary("xor", next, bits_in(guess)), word);
          const Value wanted = writer_.binary("xor", guess, writer_.binary("shl", change, shift));
          const Value found =
              atom(format("cas.b{}", 8 * word_bytes), address, always, {guess, wanted});
          return Values{writer_.compare("icmp ne", found, guess), found};
        });
    return element_in(last[1]);
  }

  llvm::Writer& writer_;
  const simt::Program& program_;
  const simt::Instruction& instruction_;
  List<Value> operands_;
  Assembly code_;
};

}  // namespace

Values write_instruction(llvm::Writer& writer, const simt::Program& program,
                         const simt::Instruction& instruction, const Values& operands) {
  return InstructionWriter(writer, program, instruction, operands).write();
}

Value narrow_pair(llvm::Writer& writer, DType dtype, const Value& low, const Value& high) {
  Assembly code(writer);
  const std::string to = code.results({"i32"}, 1);
  return code.emit(
      format("cvt.rn.{}x2.f32 {}, {};", info(dtype).ir_name, to, code.inputs({high, low})),
      true)[0];
}

Value approximate(llvm::Writer& writer, std::string_view instruction, const Value& operand) {
  Assembly code(writer);
  const std::string to = code.results(operand.type, 1);
  return code.emit(format("{} {}, {};", instruction, to, code.input(operand)), true)[0];
}

}  // namespace rushlight::cuda
