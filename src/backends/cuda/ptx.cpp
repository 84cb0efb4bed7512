#include "rushlight/backends/cuda/ptx.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

#include "rushlight/backends/cuda/instructions.h"
#include "rushlight/compiler/llvm/compile.h"
#include "rushlight/compiler/llvm/elementwise.h"

namespace rushlight::cuda {
namespace {

using ir::Opcode;
using llvm::Value;
using llvm::Values;
using simt::Op;

llvm::Type bits_type(DType dtype) { return llvm::integer_type(8 * size_of(dtype)); }

/// Whether `instruction`, or one inside it, may touch global memory.
bool reaches_memory(const simt::Instruction& instruction) {
  constexpr std::array kReaching{Op::LoadGlobal, Op::StoreGlobal, Op::Atomic,  Op::CopyAsync,
                                 Op::LoadBox,    Op::StoreBox,    Op::Assembly};
  const auto within = [](const simt::Region& region) {
    return std::any_of(region.body.begin(), region.body.end(), reaches_memory);
  };
  return std::find(kReaching.begin(), kReaching.end(), instruction.op) != kReaching.end() ||
         std::any_of(instruction.regions.begin(), instruction.regions.end(), within);
}

bool leaves_dots_running(const simt::Instruction& loop) {
  const auto& body = loop.regions[0].body;
  return std::any_of(body.begin(), body.end(), [](const simt::Instruction& instruction) {
    return instruction.op == Op::WaitGroupMma && instruction.operands.empty();
  });
}

/// Writes a per-thread program as an LLVM module.
class Translator {
 public:
  explicit Translator(const simt::Program& program)
      : program_(program), values_(program.types.size()), definitions_(program.types.size()) {
    walk(program.body, [&](const simt::Instruction& instruction) {
      if (instruction.op == Op::Scalar) definitions_[instruction.result().id] = &instruction;
    });
  }

  std::string translate(int32_t architecture) {
    const std::string name = entry_name(program_.name);
    std::string parameters;
    for (size_t i = 0; i < program_.body.arguments.size(); ++i)
      parameters += format("i64 %parameter{}, ", i);
    writer_.declare("@shared_memory = external addrspace(3) global [0 x i8], align 1024");
    writer_.declare("!nvvm.annotations = !{!0}");
    writer_.declare(
        format("!0 = !{{ptr @{}, !\"kernel\", i32 1, !\"maxntidx\", i32 {}{}}}", name,
               program_.all_threads(),
               program_.resident > 0 ? format(", !\"minctasm\", i32 {}", program_.resident) : ""));
    parameters += "i64 %origin, i64 %size";
    if (!program_.tensor_maps.empty()) parameters += ", i64 %anchor";
    for (size_t i = 0; i < program_.tensor_maps.size(); ++i)
      parameters += format(", ptr byval([128 x i8]) align 64 %map{}", i);
    writer_.begin_function(format("void @{}({})", name, parameters));
    for (size_t i = 0; i < program_.tensor_maps.size(); ++i) {
      assemble(
          format("{{ .reg .pred first; .reg .b32 thread; .reg .b64 map; mov.u32 thread, %tid.x; "
                 "setp.eq.u32 first, thread, 0; mov.b64 map, {}; cvta.param.u64 map, map; "
                 "@first prefetch.tensormap [map]; }}",
                 map_parameter(i)));
    }
    Values arguments;
    for (const ir::Value parameter : program_.body.arguments) {
      arguments.push_back(
          field({{"i64"}, format("%parameter{}", arguments.size())}, 0, program_.type(parameter)));
    }
    bind(program_.body.arguments, arguments);
    // What comes before the first use of global memory overlaps the end of the kernel ahead.
    const List<simt::Instruction> body = program_.body.body;
    const size_t early = std::find_if(body.begin(), body.end(), reaches_memory) - body.begin();
    write(body.first(early));
    if (starts_early(architecture))
      assemble("griddepcontrol.wait; griddepcontrol.launch_dependents;");
    write(body.drop_front(early));
    writer_.statement("ret void");
    writer_.end_function();
    return writer_.text();
  }

  int64_t libdevice_calls() const { return libdevice_calls_; }

 private:
  Values lookup(List<ir::Value> values) const {
    Values found;
    for (const ir::Value value : values) found.push_back(values_[value.id]);
    return found;
  }

  void bind(List<ir::Value> names, List<Value> values) {
    for (size_t i = 0; i < names.size(); ++i) values_[names[i].id] = values[i];
  }

  void assemble(std::string_view ptx) {
    writer_.statement(R"(call void asm sideeffect "{}", ""() convergent nounwind)", ptx);
  }

  void write(List<simt::Instruction> instructions) {
    for (const simt::Instruction& inner : instructions)
      bind(inner.results, instruction(inner, lookup(inner.operands)));
  }

  Values region(const simt::Region& region, List<Value> arguments) {
    bind(region.arguments, arguments);
    write(region.body);
    if (!region.arguments.empty()) since_dot_ = 0;
    return lookup(region.yields);
  }

  Values instruction(const simt::Instruction& instruction, const Values& operands) {
    const auto& regions = instruction.regions;
    keep_work_beside_dots(instruction.op);
    switch (instruction.op) {
      case Op::Scalar: return {scalar(instruction, operands)};
      case Op::ThreadId: return {special_register("tid.x")};
      case Op::WarpId: {
        // A shuffle is how the driver's compiler learns that all the lanes agree.
        const Value warp =
            writer_.binary("lshr", special_register("tid.x"), llvm::int32(simt::kLaneBits));
        return {writer_.call(
            {"i32"}, "llvm.nvvm.shfl.sync.idx.i32",
            {llvm::int32(-1), warp, llvm::int32(0), llvm::int32(simt::kWarpSize - 1)})};
      }
      case Op::SharedBase: {
        const Value start =
            writer_.cast("ptrtoint", {{"ptr addrspace(3)"}, "@shared_memory"}, {"i32"});
        return {writer_.binary("add", start, llvm::int32(instruction.attributes[0]))};
      }
      case Op::Pack: return {pack(instruction, operands)};
      case Op::Extract: {
        const Value whole =
            writer_.cast("bitcast", operands[0], bits_type(program_.type(instruction.operands[0])));
        return {field(whole, instruction.attributes[0], program_.type(instruction.result()))};
      }
      case Op::Assembly: return write_assembly(writer_, program_, instruction, operands);
      case Op::For: return counted_loop(instruction, operands);
      case Op::While:
        return writer_.repeat_while(
            operands, [&](const Values& carried) { return region(regions[0], carried)[0]; },
            [&](const Values& carried) { return region(regions[1], carried); });
      case Op::If:
        return writer_.choose(
            operands[0], [&] { return region(regions[0], {}); },
            [&] { return region(regions[1], {}); });
      default: break;
    }
    if (instruction.op < Op::InitPhases || instruction.op > Op::SetRegisters)
      return write_instruction(writer_, program_, instruction, operands);
    const bool copies = instruction.op == Op::LoadBox || instruction.op == Op::StoreBox;
    write_feed_instruction(writer_, instruction, operands,
                           copies ? map_parameter(instruction.attributes[1]) : "", program_.paired);
    return {};
  }

  /// The driver's compiler moves a wait for dots up to the start of its basic block, ahead of the
  /// work that was to overlap them. A branch that is never taken starts a new block.
  void keep_work_beside_dots(Op op) {
    constexpr int64_t kWorthOverlapping = 128;
    if (op == Op::WaitGroupMma && since_dot_ >= kWorthOverlapping) {
      writer_.statement(
          "call void asm sideeffect \"{{ .reg .pred never; setp.eq.u64 never, $0, 0; @never trap; "
          "}}\", \"l\"(i64 %size) convergent nounwind");
    }
    since_dot_ = op == Op::WaitGroupMma || op == Op::GroupMma
                     ? 0
                     : since_dot_ + static_cast<int64_t>(op == Op::Scalar);
  }

  /// The name that LLVM gives it. Taking its address in LLVM would copy it to the stack.
  std::string map_parameter(size_t number) const {
    constexpr size_t kBefore = sizeof(GridParameters) / sizeof(ir::Slot) + 1;
    return format("{}_param_{}", entry_name(program_.name),
                  program_.body.arguments.size() + kBefore + number);
  }

  const simt::Instruction* made_by(ir::Value value, Opcode opcode) const {
    const simt::Instruction* definition = definitions_[value.id];
    return definition != nullptr && definition->opcode == opcode ? definition : nullptr;
  }

  bool is_constant(ir::Value value, float number) const {
    const simt::Instruction* constant = made_by(value, Opcode::Constant);
    return constant != nullptr && program_.type(value) == DType::Float32 &&
           constant->attributes[0] == std::bit_cast<uint32_t>(number);
  }

  /// The x of `where(x < -126, 0, exp2(x))`, which is what the hardware does in one instruction.
  Value flushed_exponent(const simt::Instruction& select) const {
    const simt::Instruction* test = made_by(select.operands[0], Opcode::Lt);
    const simt::Instruction* power = made_by(select.operands[2], Opcode::Math);
    const bool matches = test != nullptr && power != nullptr &&
                         power->attributes[0] == static_cast<int64_t>(ir::MathFunction::Exp2) &&
                         test->operands[0] == power->operands[0] &&
                         is_constant(test->operands[1], -126) && is_constant(select.operands[1], 0);
    return matches ? values_[power->operands[0].id] : Value{};
  }

  Value special_register(std::string_view name) {
    return writer_.call({"i32"}, format("llvm.nvvm.read.ptx.sreg.{}", name), {});
  }

  /// The `dtype` at place `index` among the bits of an integer.
  Value field(const Value& whole, int64_t index, DType dtype) {
    const Value shifted =
        index == 0
            ? whole
            : writer_.binary("lshr", whole, llvm::integer(whole.type, 8 * size_of(dtype) * index));
    const Value bits = writer_.cast("trunc", shifted, bits_type(dtype));
    if (dtype == DType::Bool) return writer_.compare("icmp ne", bits, llvm::zero(bits.type));
    return writer_.cast("bitcast", bits, llvm::register_type(dtype));
  }

  Value pack(const simt::Instruction& instruction, const Values& parts) {
    const DType part_type = program_.type(instruction.operands[0]);
    const DType dtype = program_.type(instruction.result());
    const simt::Instruction* low = made_by(instruction.operands[0], Opcode::Convert);
    const simt::Instruction* high = made_by(instruction.operands[1], Opcode::Convert);
    Value whole;
    if (parts.size() == 2 && is_narrow_float(part_type) && low != nullptr && high != nullptr) {
      whole = narrow_pair(writer_, part_type, values_[low->operands[0].id],
                          values_[high->operands[0].id]);
    } else {
      for (size_t i = 0; i < parts.size(); ++i) {
        const Value bits = writer_.cast(
            "zext", writer_.cast("bitcast", parts[i], bits_type(part_type)), bits_type(dtype));
        const Value shift =
            llvm::integer(bits.type, 8 * size_of(part_type) * static_cast<int64_t>(i));
        whole = i == 0 ? bits : writer_.binary("or", whole, writer_.binary("shl", bits, shift));
      }
    }
    return writer_.cast("bitcast", whole, llvm::register_type(dtype));
  }

  Value scalar(const simt::Instruction& instruction, const Values& operands) {
    const DType result = program_.type(instruction.result());
    const DType operand = operands.empty() ? result : program_.type(instruction.operands.back());
    const int64_t attribute = instruction.attributes.empty() ? 0 : instruction.attributes[0];
    switch (instruction.opcode) {
      case Opcode::Constant: return llvm::constant(result, attribute);
      case Opcode::ProgramId: {
        const Value block = special_register(format("ctaid.{}", "xyz"[attribute]));
        return attribute == 0 ? block
                              : writer_.binary("add", block,
                                               field({{"i64"}, "%origin"}, attribute - 1, result));
      }
      case Opcode::NumPrograms:
        return attribute == 0 ? special_register("nctaid.x")
                              : field({{"i64"}, "%size"}, attribute - 1, result);
      case Opcode::Select:
        if (const Value x = flushed_exponent(instruction))
          return approximate(writer_, "ex2.approx.ftz.f32", x);
        return writer_.select(operands[0], operands[1], operands[2]);
      case Opcode::Convert: return llvm::convert(writer_, operands[0], operand, result);
      case Opcode::Math: return math(static_cast<ir::MathFunction>(attribute), result, operands);
      default: break;
    }
    if (instruction.opcode == Opcode::Rem && is_float(result))
      return libdevice("fmod", result, operands);
    if (result == DType::Float32 && instruction.opcode >= Opcode::Min &&
        instruction.opcode <= Opcode::MaxNum) {
      constexpr std::string_view kNames[] = {"minimum", "maximum", "minnum", "maxnum"};
      return writer_.intrinsic(
          kNames[static_cast<int>(instruction.opcode) - static_cast<int>(Opcode::Min)], operands);
    }
    if (operand == DType::Bool && is_comparison(instruction.opcode)) {
      // PTX has no comparison of predicates.
      const auto widened = [&](size_t i) {
        return llvm::convert(writer_, operands[i], operand, DType::UInt32);
      };
      return llvm::arithmetic(writer_, instruction.opcode, DType::UInt32, {widened(0), widened(1)});
    }
    return llvm::arithmetic(writer_, instruction.opcode, operand, operands);
  }

  Value math(ir::MathFunction function, DType dtype, const Values& operands) {
    // Both instructions are within 2 ulp.
    if (dtype == DType::Float32 && function == ir::MathFunction::Exp2)
      return approximate(writer_, "ex2.approx.f32", operands[0]);
    if (dtype == DType::Float32 && function == ir::MathFunction::Rsqrt)
      return approximate(writer_, "rsqrt.approx.f32", operands[0]);
    return libdevice(name(function), dtype, operands);
  }

  Value libdevice(std::string_view function, DType dtype, const Values& operands) {
    ++libdevice_calls_;
    return writer_.call(operands[0].type,
                        format("__nv_{}{}", function, dtype == DType::Float32 ? "f" : ""),
                        operands);
  }

  /// Tests the distance that is left, not the next counter, which might wrap.
  Values counted_loop(const simt::Instruction& loop, const Values& operands) {
    const Value& stop = operands[1];
    const Value& step = operands[2];
    const Value zero = llvm::zero(step.type);
    const Value rising = writer_.compare("icmp sgt", step, zero);
    const Value falling = writer_.binary("and", writer_.compare("icmp slt", step, zero),
                                         writer_.compare("icmp sgt", operands[0], stop));
    const Value enters =
        writer_.select(rising, writer_.compare("icmp slt", operands[0], stop), falling);
    const auto magnitude = [&](const Value& value) {
      return writer_.select(rising, value, writer_.binary("sub", zero, value));
    };
    Values initial(operands.begin() + 2, operands.end());
    initial[0] = operands[0];

    const auto run = [&] {
      const llvm::Label before = writer_.current_block();
      const llvm::Label head = writer_.new_label();
      const llvm::Label after = writer_.new_label();
      writer_.jump(head);
      writer_.begin_block(head);
      std::vector<llvm::Phi> phis;
      Values current;
      for (const Value& value : initial) {
        writer_.add_incoming(phis.emplace_back(writer_.phi(value.type)), value, before);
        current.push_back(phis.back().value);
      }
      Values next = region(loop.regions[0], current);
      writer_.add_incoming(phis[0], writer_.binary("add", current[0], step),
                           writer_.current_block());
      for (size_t i = 0; i < next.size(); ++i)
        writer_.add_incoming(phis[i + 1], next[i], writer_.current_block());
      writer_.branch(writer_.compare("icmp ugt", magnitude(writer_.binary("sub", stop, current[0])),
                                     magnitude(step)),
                     head, after);
      writer_.begin_block(after);
      // The program waits for them next. But if this path first joins the one that skips the loop,
      // the driver's compiler may copy their sums there, and then runs every `wgmma` by itself.
      if (leaves_dots_running(loop)) assemble("wgmma.wait_group.sync.aligned 0;");
      return next;
    };
    return writer_.choose(enters, run, [&] { return Values(initial.begin() + 1, initial.end()); });
  }

  const simt::Program& program_;
  llvm::Writer writer_;
  Values values_;
  std::vector<const simt::Instruction*> definitions_;  ///< Of the results of Scalar instructions.
  int64_t libdevice_calls_ = 0;
  int64_t since_dot_ = 0;  ///< Scalar instructions since a dot was started or waited for.
};

}  // namespace

std::string entry_name(std::string_view name) {
  std::string entry = "rushlight_";
  for (const char letter : name)
    entry += std::isalnum(static_cast<unsigned char>(letter)) != 0 ? letter : '_';
  return entry;
}

std::string to_ptx(const simt::Program& program, int32_t architecture) {
  Translator translator(program);
  const std::string text = translator.translate(architecture);
  // The driver compiles sm_80 code for any later chip; sm_90a code runs on that chip alone.
  llvm::Target target{"nvptx64-nvidia-cuda", architecture == 90 ? "sm_90a" : "sm_80", "+ptx80",
                      "instsimplify,simplifycfg,dce"};
  if (translator.libdevice_calls() > 0) {
    // Inlining thousands of calls takes quadratic time.
    const bool inlines = translator.libdevice_calls() <= 512;
    target.passes = format("nvvm-reflect,{}sroa,{}", inlines ? "inline," : "", target.passes);
    target.bitcode_path = llvm::library_folder() + "libdevice.10.bc";
  }
  return llvm::compile(text, target, llvm::Output::Assembly);
}

}  // namespace rushlight::cuda
