#include "rushlight/compiler/passes/record_prints.h"

#include <algorithm>
#include <tuple>

#include "rushlight/compiler/passes/rewriter.h"
#include "rushlight/ir/evaluate.h"
#include "rushlight/ir/idioms.h"

// A record is the number of its Print, the program's x, y and z, and then a word for each element.

namespace rushlight::passes {
namespace {

using namespace ir;

constexpr int64_t kHeaderWords = 4;

int64_t record_words(const Function& function, const Instruction& print) {
  int64_t words = kHeaderWords;
  for (const Value value : print.operands) words += function.type(value).count();
  return words;
}

Tile as_words(const Tile& x) { return x.type().pointer ? address_of(x) : bits_of(x).to(i64); }

void record(const Tile& log, int64_t number, int64_t words, List<Tile> values) {
  Tile at = atomic(AtomicKind::Add, log, words) + 1;
  const auto append = [&](const Tile& x) {
    const int64_t count = x.type().count();
    const Tile places = x.type().is_scalar() ? at : at + arange(count).reshape(x.shape());
    store(log + places, as_words(x), places < kPrintLogWords);
    at = at + count;
  };
  append(full({}, number, i64));
  for (int axis = 0; axis < 3; ++axis) append(program_id(axis));
  for (const Tile& value : values) append(value);
}

std::string index_text(int64_t position, IntList shape) {
  std::string text;
  for (size_t i = shape.size(); i-- > 0; position /= shape[i]) {
    const std::string digits = std::to_string(position % shape[i]);
    const std::string padding(std::to_string(shape[i] - 1).size() - digits.size(), ' ');
    text.insert(0, format("{}{}{}", i > 0 ? ", " : "", padding, digits));
  }
  return text;
}

std::string value_text(Bits bits, const Type& type, bool hexadecimal) {
  if (type.pointer) return format("{:#x}", bits);
  if (hexadecimal) return format("0x{:0{}x}", bits, 2 * size_of(type.element));
  if (is_float(type.element)) return format("{:f}", decode_float(bits, type.element));
  return is_signed(type.element) ? std::to_string(integer_value(bits, type.element))
                                 : std::to_string(bits);
}

std::string lines(const Function& function, const Instruction& print, IntList record) {
  const std::string program = format("pid ({}, {}, {})", record[1], record[2], record[3]);
  std::string_view prefix = print.text;
  if (prefix.starts_with(' ')) prefix.remove_prefix(1);
  if (print.operands.empty()) return format("{} {}\n", program, prefix);
  while (prefix.ends_with(' ') || prefix.ends_with(':')) prefix.remove_suffix(1);
  std::string text;
  const int64_t* next = &record[kHeaderWords];
  for (size_t i = 0; i < print.operands.size(); ++i) {
    const Type& type = function.type(print.operands[i]);
    const std::string operand = print.operands.size() > 1 ? format("(operand {}) ", i) : "";
    for (int64_t position = 0; position < type.count(); ++position) {
      text += format("{} idx ({}){}{}: {}{}\n", program, index_text(position, type.shape),
                     prefix.empty() ? "" : " ", prefix, operand,
                     value_text(*next++, type, print.attributes[0] != 0));
    }
  }
  return text;
}

}  // namespace

Function record_prints(const Function& function) {
  Tile log;
  int64_t count = 0;
  return rewrite(function, [&](const Instruction& op, List<Tile> operands) -> std::optional<Tiles> {
    if (!log.defined()) log = pointer_parameter(i64);
    if (op.opcode != Opcode::Print) return std::nullopt;
    record(log, count++, record_words(function, op), operands);
    return Tiles();
  });
}

int64_t used_print_words(int64_t claimed) {
  return 1 + std::clamp<int64_t>(claimed, 0, kPrintLogWords - 1);
}

std::string format_prints(const Function& function, IntList log) {
  std::vector<const Instruction*> prints;
  walk(function.body, [&](const Instruction& op) {
    if (op.opcode == Opcode::Print) prints.push_back(&op);
  });
  std::vector<IntList> records;
  IntList rest = log.drop_front();
  while (!rest.empty() && static_cast<size_t>(rest[0]) < prints.size()) {
    const auto words = static_cast<size_t>(record_words(function, *prints[rest[0]]));
    if (words > rest.size()) break;
    records.push_back(rest.first(words));
    rest = rest.drop_front(words);
  }
  std::sort(records.begin(), records.end(), [](IntList a, IntList b) {
    return std::tuple(a[3], a[2], a[1], a.data()) < std::tuple(b[3], b[2], b[1], b.data());
  });
  std::string text;
  for (const IntList record : records) text += lines(function, *prints[record[0]], record);
  if (log[0] >= kPrintLogWords)
    text += format("kernel '{}' printed more than is shown\n", function.name);
  return text;
}

}  // namespace rushlight::passes
