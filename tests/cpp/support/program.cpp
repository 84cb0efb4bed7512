#include "support/program.h"

#include <cmath>
#include <cstring>

#include "rushlight/ir/evaluate.h"
#include "rushlight/ir/interpreter.h"
#include "rushlight/ir/printer.h"
#include "rushlight/ir/verifier.h"

namespace rushlight::test {
namespace {

using namespace ir;

std::string error_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    return format("kind {}: {}", static_cast<int>(error.kind()), error.what());
  }
  return {};
}

Outcome initial_state(const Program& program) {
  Outcome outcome;
  for (const Argument& argument : program.arguments) outcome.buffers.push_back(argument.bytes);
  return outcome;
}

/// Counts the floats from zero, with the sign.
__int128_t ordinal(Bits bits, DType dtype) {
  const Bits sign = Bits{1} << (8 * size_of(dtype) - 1);
  return (bits & sign) != 0 ? -__int128_t{bits ^ sign} : __int128_t{bits};
}

bool agree(Bits actual, Bits expected, DType dtype, int ulps) {
  if (actual == expected || !is_float(dtype)) return actual == expected;
  const bool actual_nan = std::isnan(decode_float(actual, dtype));
  const bool expected_nan = std::isnan(decode_float(expected, dtype));
  if (actual_nan || expected_nan) return actual_nan && expected_nan;
  const __int128_t distance = ordinal(actual, dtype) - ordinal(expected, dtype);
  return ulps > 0 && distance >= -ulps && distance <= ulps;
}

std::string show(Bits bits, DType dtype) {
  return is_float(dtype) ? format("{} ({:#x})", decode_float(bits, dtype), bits)
                         : format("{} ({:#x})", integer_value(bits, dtype), bits);
}

std::string difference(const std::string& actual, const std::string& expected, DType dtype,
                       int ulps) {
  if (actual == expected) return {};
  const DType stored = unsigned_type(size_of(dtype));
  for (size_t at = 0; at < expected.size(); at += size_of(dtype)) {
    const Bits got = load_bits(&actual[at], stored);
    const Bits wanted = load_bits(&expected[at], stored);
    if (agree(got, wanted, dtype, ulps)) continue;
    return format("element {} is {}, but should be {}", at / size_of(dtype), show(got, dtype),
                  show(wanted, dtype));
  }
  return {};
}

}  // namespace

Outcome run_interpreted(const Program& program) {
  return run_interpreted(program, program.function);
}

Outcome run_interpreted(const Program& program, const Function& function) {
  verify(function);
  Outcome outcome = initial_state(program);
  std::vector<Slot> slots;
  for (std::string& buffer : outcome.buffers) {
    slots.push_back(buffer.empty() ? program.arguments[slots.size()].scalar
                                   : reinterpret_cast<Slot>(buffer.data()));
  }
  const Fault fault = interpret(function, program.grid, slots.data());
  if (fault.assertion != 0) {
    outcome.error =
        error_of([&] { assertions(program.function).at(fault.assertion - 1).raise(fault); });
  }
  return outcome;
}

Outcome run_on(runtime::Backend& backend, const Program& program) {
  const std::unique_ptr<runtime::Executable> executable = backend.load(program.function);
  Outcome outcome = initial_state(program);
  std::vector<Slot> slots;
  std::vector<std::shared_ptr<void>> memory;
  for (const Argument& argument : program.arguments) {
    const size_t size = argument.bytes.size();
    void* data = size > 0 ? backend.reserve(size) : nullptr;
    memory.emplace_back(data, [&backend, size](void* owned) {
      if (owned != nullptr) backend.release(owned, size);
    });
    if (size > 0) backend.copy(data, argument.bytes.data(), size, runtime::Transfer::HostToDevice);
    slots.push_back(size > 0 ? reinterpret_cast<Slot>(data) : argument.scalar);
  }
  outcome.error = error_of([&] {
    executable->launch(program.grid, slots.data());
    backend.synchronize();
  });
  for (size_t i = 0; i < memory.size(); ++i) {
    std::string& buffer = outcome.buffers[i];
    if (buffer.empty()) continue;
    backend.copy(buffer.data(), memory[i].get(), buffer.size(), runtime::Transfer::DeviceToHost);
  }
  return outcome;
}

testing::AssertionResult matches_interpreter(const Program& program, const Outcome& outcome) {
  const Function& function = program.function;
  const auto failure = [&](const std::string& reason) {
    return testing::AssertionFailure()
           << format("{}\n{}on the grid {}: {}", reason, print(function),
                     Shape{program.grid.x, program.grid.y, program.grid.z}, reason);
  };
  const Outcome expected = run_interpreted(program);
  if (outcome.error != expected.error) {
    return failure(format("the error is '{}', but should be '{}'", outcome.error, expected.error));
  }
  for (size_t i = 0; i < expected.buffers.size(); ++i) {
    const DType dtype = function.type(function.body.arguments[i]).element;
    const std::string reason =
        difference(outcome.buffers[i], expected.buffers[i], dtype, program.arguments[i].ulps);
    if (!reason.empty()) return failure(format("in %{} of {}, {}", i, function.name, reason));
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult matches_interpreter(const Program& program, runtime::Backend& backend) {
  try {
    return matches_interpreter(program, run_on(backend, program));
  } catch (const Error& error) {
    return testing::AssertionFailure() << print(program.function) << error.what();
  }
}

}  // namespace rushlight::test
