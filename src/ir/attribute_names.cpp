#include "rushlight/ir/attribute_names.h"

#include "rushlight/base/error.h"

namespace rushlight::ir {
namespace {

constexpr std::string_view kPrecisions[] = {"exact", "tf32"};
constexpr std::string_view kAtomics[] = {"add", "min", "max",      "and",
                                         "or",  "xor", "exchange", "compare_exchange"};
constexpr std::string_view kErrors[] = {
    "RuntimeError",     "IndexError",    "ValueError", "TypeError",   "NotImplementedError",
    "OutOfMemoryError", "OverflowError", "OSError",    "BufferError", "AssertionError"};
static_assert(std::size(kErrors) == AssertionError + 1);

template <size_t Count>
std::string_view pick(const std::string_view (&names)[Count], int64_t value) {
  return static_cast<uint64_t>(value) < Count ? names[value] : "";
}

}  // namespace

std::string_view attribute_name(Opcode opcode, int64_t value) {
  switch (opcode) {
    case Opcode::Dot: return pick(kPrecisions, value);
    case Opcode::Atomic: return pick(kAtomics, value);
    case Opcode::Assert: return pick(kErrors, value);
    case Opcode::Math:
      return value >= 0 && value < kMathFunctionCount ? name(static_cast<MathFunction>(value)) : "";
    default: return "";
  }
}

}  // namespace rushlight::ir
