#include "source.h"

#include <map>
#include <span>
#include <stdexcept>
#include <string_view>

namespace opencl {
namespace {

using Table = std::map<std::string_view, std::string_view>;

const Table kTypes{{"i1", "bool"},   {"i8", "char"},   {"i16", "short"},  {"i32", "int"},
                   {"i64", "long"},  {"u8", "uchar"},  {"u16", "ushort"}, {"u32", "uint"},
                   {"u64", "ulong"}, {"f32", "float"}, {"f64", "double"}};

// In a pattern, $0 to $3 are the operands, $A is attribute 0, $K is the kind and $T the result's
// type. $S is the last operand's type, $W its width, and $U an unsigned type that holds it and that
// C does not promote: only in such a type may integers wrap.

// clang-format off
const Table kForBools{{"not", "!$0"}, {"abs", "$0"}};
const Table kForFloats{
    {"neg", "-$0"},      {"abs", "fabs($0)"},       {"add", "$0 + $1"},
    {"sub", "$0 - $1"},  {"mul", "$0 * $1"},        {"div", "$0 / $1"},
    {"rem", "fmod($0, $1)"}};
const Table kForSigned{
    {"div", "$1 == 0 ? 0 : $1 == -1 ? ($T)-($U)$0 : $0 / $1"},
    {"rem", "$1 == 0 || $1 == -1 ? 0 : $0 % $1"}};
const Table kForAny{
    {"program_id", "get_group_id($A)"},
    {"num_programs", "get_num_groups($A)"},
    {"thread_id", "get_local_id(0)"},
    {"neg", "-($U)$0"},          {"abs", "abs($0)"},          {"not", "~$0"},
    {"add", "($U)$0 + ($U)$1"},  {"sub", "($U)$0 - ($U)$1"},  {"mul", "($U)$0 * ($U)$1"},
    {"mul_hi", "mul_hi($0, $1)"},
    {"div", "$1 == 0 ? 0 : $0 / $1"},
    {"rem", "$1 == 0 ? 0 : $0 % $1"},
    {"and", "$0 & $1"},          {"or", "$0 | $1"},           {"xor", "$0 ^ $1"},
    {"shl", "($U)$1 < $W ? ($U)$0 << $1 : 0"},
    {"shr", "($U)$1 < $W ? $0 >> $1 : $0 >> ($W - 1) >> 1"},
    {"sqrt", "sqrt($0)"},        {"floor", "floor($0)"},      {"ceil", "ceil($0)"},
    {"trunc", "trunc($0)"},      {"round", "rint($0)"},       {"fma", "fma($0, $1, $2)"},
    {"min", "$0 < $1 || $0 != $0 ? $0 : $1"},      {"max", "$0 > $1 || $0 != $0 ? $0 : $1"},
    {"min_num", "$0 < $1 || $1 != $1 ? $0 : $1"},  {"max_num", "$0 > $1 || $1 != $1 ? $0 : $1"},
    {"eq", "$0 == $1"},          {"ne", "$0 != $1"},          {"lt", "$0 < $1"},
    {"le", "$0 <= $1"},          {"gt", "$0 > $1"},           {"ge", "$0 >= $1"},
    {"select", "$0 ? $1 : $2"},  {"convert", "($T)$0"},       {"bitcast", "as_$T($0)"},
    {"load", "$1 ? *(global any_$T*)$0 : $2"},
    {"load_shared", "*(local any_$T*)(shared + $0)"},
    {"store", "if ($1) *(global any_$S*)$0 = $2"},
    {"store_shared", "if ($1) *(local any_$S*)(shared + $0) = $2"},
    {"fence", "mem_fence(CLK_GLOBAL_MEM_FENCE)"},
    {"barrier", "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"}};
// clang-format on

std::span<const int32_t> ids(const RushlightValues& values) {
  return {values.ids, static_cast<size_t>(values.count)};
}

std::string name(int32_t id) { return "v" + std::to_string(id); }

class Writer {
 public:
  explicit Writer(const RushlightKernel& kernel) : kernel_(kernel) {}

  std::string write() {
    line("#pragma OPENCL FP_CONTRACT OFF");
    for (const char* extension : {"fp64", "int64_base_atomics", "int64_extended_atomics"})
      line("#pragma OPENCL EXTENSION cl_khr_" + std::string(extension) + " : enable");
    for (const auto& [element, type] : kTypes) {
      const std::string plain(type);
      if (element == "f64") line("#ifdef cl_khr_fp64");
      line("typedef " + plain + " __attribute__((may_alias)) any_" + plain + ";");
      if (element == "f64") line("#endif");
    }
    std::string parameters;
    for (const int32_t id : ids(kernel_.body.arguments))
      parameters += (parameters.empty() ? "ulong p" : ", ulong p") + name(id);
    line("kernel __attribute__((reqd_work_group_size(" + std::to_string(kernel_.threads) +
         ", 1, 1))) void " + kEntry + "(" + parameters + ") {");
    if (kernel_.shared_bytes > 0) {
      line("local uint4 words[" + std::to_string((kernel_.shared_bytes + 15) / 16) + "];");
      line("local uchar* shared = (local uchar*)words;");
    }
    for (const int32_t id : ids(kernel_.body.arguments)) define(id, from_bits(id, "p" + name(id)));
    region(kernel_.body);
    line("}");
    return std::move(text_);
  }

 private:
  std::string_view element(int32_t id) const { return kernel_.types[id].element; }
  std::string type(int32_t id) const { return std::string(kTypes.at(element(id))); }
  int width(int32_t id) const { return std::stoi(std::string(element(id).substr(1))); }
  bool is_float(int32_t id) const { return element(id)[0] == 'f'; }

  void line(const std::string& code) { text_ += code + "\n"; }
  void define(int32_t id, const std::string& value) {
    line(type(id) + " " + name(id) + " = " + value + ";");
  }
  void define(const RushlightValues& to, const RushlightValues& from) {
    for (int32_t i = 0; i < to.count; ++i) define(to.ids[i], name(from.ids[i]));
  }
  void assign(const RushlightValues& to, const RushlightValues& from) {
    for (int32_t i = 0; i < to.count; ++i) line(name(to.ids[i]) + " = " + name(from.ids[i]) + ";");
  }

  /// The value of the type of `id` that has the low bits of a ulong.
  std::string from_bits(int32_t id, const std::string& bits) const {
    if (element(id) == "f32") return "as_float((uint)" + bits + ")";
    if (element(id) == "f64") return "as_double(" + bits + ")";
    return "(" + (width(id) == 1 ? "uchar" : type(id)) + ")" + bits;
  }

  void region(const RushlightRegion& inner) {
    for (int32_t i = 0; i < inner.count; ++i) instruction(inner.instructions[i]);
  }

  void instruction(const RushlightInstruction& step) {
    const std::string_view op = step.op;
    if (op == "while") {
      const RushlightRegion& test = step.regions[0];
      const RushlightRegion& body = step.regions[1];
      define(step.results, step.operands);
      line("for (;;) {");
      define(test.arguments, step.results);
      region(test);
      line("if (!" + name(test.yields.ids[0]) + ") break;");
      define(body.arguments, step.results);
      region(body);
      assign(step.results, body.yields);
      line("}");
    } else if (op == "if") {
      for (const int32_t id : ids(step.results)) line(type(id) + " " + name(id) + ";");
      for (const int side : {0, 1}) {
        line(side == 0 ? "if (" + name(step.operands.ids[0]) + ") {" : "else {");
        region(step.regions[side]);
        assign(step.results, step.regions[side].yields);
        line("}");
      }
    } else if (op == "constant") {
      const auto bits = static_cast<uint64_t>(step.attributes[0]);
      define(step.results.ids[0], from_bits(step.results.ids[0], std::to_string(bits) + "UL"));
    } else if (step.results.count == 0) {
      line(filled(pattern(step), step) + ";");
    } else {
      define(step.results.ids[0], filled(pattern(step), step));
    }
  }

  std::string pattern(const RushlightInstruction& step) const {
    const std::string_view op = step.op;
    if (op == "math") return step.operands.count == 1 ? "$K($0)" : "$K($0, $1)";
    if (op == "atomic") return atomic(step.kind, width(step.results.ids[0]));
    const Table* special = nullptr;
    if (step.operands.count > 0) {
      const int32_t first = step.operands.ids[0];
      if (op == "convert" && is_float(first)) {
        const int32_t result = step.results.ids[0];
        if (!is_float(result) && width(result) > 1) return saturated(result);
      }
      if (element(first)[0] == 'i') special = width(first) == 1 ? &kForBools : &kForSigned;
      if (is_float(first)) special = &kForFloats;
    }
    for (const Table* table : {special, &kForAny}) {
      if (table != nullptr && table->contains(op)) return std::string(table->at(op));
    }
    throw std::runtime_error("there is no OpenCL C for the instruction " + std::string(op));
  }

  static std::string atomic(std::string_view kind, int width) {
    const std::string start = width == 64 ? "$1 ? atom_" : "$1 ? atomic_";
    const std::string pointer = "((volatile global $T*)$0, ";
    if (kind == "compare_exchange") return start + "cmpxchg" + pointer + "$3, $2) : 0";
    return start + (kind == "exchange" ? "xchg" : "$K") + pointer + "$2) : 0";
  }

  /// From a float to the type of `id`.
  std::string saturated(int32_t id) const {
    const bool is_signed = element(id)[0] == 'i';
    const std::string high =
        "($T)" + std::to_string(UINT64_MAX >> (64 - width(id) + is_signed)) + "UL";
    const std::string low = "($T)~" + high;
    return "$0 != $0 ? 0 : $0 <= ($S)" + low + " ? " + low + " : $0 >= ($S)" + high + " ? " + high +
           " : ($T)$0";
  }

  std::string filled(const std::string& pattern, const RushlightInstruction& step) const {
    std::string code;
    for (size_t i = 0; i < pattern.size(); ++i) {
      if (pattern[i] != '$') {
        code += pattern[i];
        continue;
      }
      switch (const char key = pattern[++i]) {
        case 'A': code += std::to_string(step.attributes[0]); break;
        case 'K': code += step.kind; break;
        case 'T': code += type(step.results.ids[0]); break;
        case 'S': code += type(ids(step.operands).back()); break;
        case 'W': code += std::to_string(width(ids(step.operands).back())); break;
        case 'U': code += width(ids(step.operands).back()) == 64 ? "ulong" : "uint"; break;
        default: code += name(step.operands.ids[key - '0']);
      }
    }
    return code;
  }

  const RushlightKernel& kernel_;
  std::string text_;
};

}  // namespace

std::string to_source(const RushlightKernel& kernel) { return Writer(kernel).write(); }

}  // namespace opencl
