#include "rushlight/ops/user/user_kernel.h"

#include <cstring>

#include "rushlight/backends/cpu/executable.h"
#include "rushlight/backends/cpu/host.h"
#include "rushlight/backends/cuda/ptx.h"
#include "rushlight/compiler/cpu/compile.h"
#include "rushlight/compiler/passes/check_accesses.h"
#include "rushlight/compiler/passes/record_prints.h"
#include "rushlight/compiler/simt/lower.h"
#include "rushlight/ir/printer.h"
#include "rushlight/ir/verifier.h"
#include "rushlight/ops/user/host_mirror.h"
#include "rushlight/runtime/kernel_table.h"

namespace rushlight::ops {
namespace {

/// Loaded kernels are never unloaded, since a captured graph may hold them; so equal ones are
/// shared.
const runtime::Executable* load(const ir::Function& function, Device device, bool interpret) {
  static constexpr char kOwner = 0;
  const std::string text = format("{} {} ", device, interpret) + ir::print(function);
  std::vector<uint64_t> key(2 + text.size() / sizeof(uint64_t));
  key[0] = reinterpret_cast<uintptr_t>(&kOwner);
  std::memcpy(&key[1], text.data(), text.size());
  if (const runtime::Executable* loaded = runtime::find_kernel(key)) return loaded;
  return runtime::add_kernel(key, interpret ? backends::cpu::load_interpreted(function)
                                            : runtime::backend(device).load(function));
}

/// Where a launch records what it prints.
class PrintLog {
 public:
  explicit PrintLog(Device device)
      : words_(Tensor::empty({passes::kPrintLogWords}, DType::Int64, device)) {
    const int64_t used = 0;
    copy_bytes(device, words_.data(), kCPU, &used, sizeof(used));
  }

  ir::Slot address() const { return reinterpret_cast<uintptr_t>(words_.data()); }

  std::string text(const ir::Function& source) const {
    const std::vector<int64_t> words = first(passes::used_print_words(first(1)[0]));
    return passes::format_prints(source, words);
  }

 private:
  std::vector<int64_t> first(int64_t count) const {
    std::vector<int64_t> words(count);
    copy_bytes(kCPU, words.data(), words_.device(), words_.data(), count * size_of(DType::Int64));
    return words;
  }

  Tensor words_;
};

}  // namespace

UserKernel::UserKernel(ir::Function function, std::vector<std::string> names, Device device,
                       Mode mode)
    : source_(std::move(function)), names_(std::move(names)), device_(device), mode_(mode) {
  ir::verify(source_);
  if (names_.size() != source_.body.arguments.size()) {
    fail<ValueError>("kernel '{}' has {} parameters, but {} names for them", source_.name,
                     source_.body.arguments.size(), names_.size());
  }
  written_ = passes::written_parameters(source_);
  ir::walk(source_.body, [&](const ir::Instruction& op) {
    prints_ |= op.opcode == ir::Opcode::Print;
    if (op.opcode != ir::Opcode::InlineAsm) return;
    if (mode.interpret) ir::refuse(op, "the interpreter");
    if (device.is_cpu()) ir::refuse(op, "the CPU");
  });
  function_ = mode.check ? passes::check_accesses(source_, names_) : source_;
  if (prints_) function_ = passes::record_prints(function_);
  executable_ = load(function_, device, mode.interpret);
}

std::string UserKernel::launch(const ir::Grid& grid, const UserArguments& arguments) const {
  if (arguments.slots().size() != names_.size()) [[unlikely]] {
    fail<TypeError>(
        "{}: a dtype or MockTensor can stand for a tensor in warmup, but not in a launch",
        source_.name);
  }
  if (grid.count() == 0) return {};
  check_writable(arguments);
  if (mode_.check || mode_.interpret || prints_) [[unlikely]] {
    return launch_with_extras(grid, arguments);
  }
  executable_->launch(grid, arguments.slots().data());
  return {};
}

void UserKernel::check_writable(const UserArguments& arguments) const {
  for (const auto& [slot, storage] : arguments.pointers()) {
    if (storage->is_read_only() && written_.contains(static_cast<int32_t>(slot))) [[unlikely]] {
      fail("{}: the kernel stores to '{}', whose memory is read-only. Pass a copy.", source_.name,
           names_[slot]);
    }
  }
}

std::string UserKernel::launch_with_extras(const ir::Grid& grid,
                                           const UserArguments& arguments) const {
  std::optional<HostMirror> mirror;
  if (mode_.interpret && !device_.is_cpu()) mirror.emplace(arguments.pointers());
  std::vector<ir::Slot> slots(arguments.slots().begin(), arguments.slots().end());
  for (const auto& [slot, storage] : arguments.pointers()) {
    const ir::Slot shift = mirror ? mirror->shift(*storage) : 0;
    slots[slot] += shift;
    if (!mode_.check) continue;
    slots.push_back(reinterpret_cast<uintptr_t>(storage->data()) + shift);
    slots.push_back(storage->bytes());
  }
  std::optional<PrintLog> log;
  if (prints_) slots.push_back(log.emplace(mode_.interpret ? kCPU : device_).address());
  invariant(slots.size() == function_.body.arguments.size(), "a pointer was given as a number");

  const auto printed = [&] { return log ? log->text(source_) : std::string(); };
  try {
    executable_->launch(grid, slots.data());
    // A failed check is raised here, where the user sees which launch it was.
    if (mode_.check || prints_) runtime::backend(device_).synchronize();
  } catch (const Error& error) {
    if (mirror) mirror->write_back();
    const std::string text = printed();
    if (text.empty()) throw;
    throw Error(error.kind(), format("{}\nThe kernel printed:\n{}", error.what(), text));
  }
  if (mirror) mirror->write_back();
  return printed();
}

runtime::Resources UserKernel::resources() const {
  runtime::Resources used = executable_->resources();
  if (used.registers == 0) used.registers = runtime::backend(device_).chip().vector_registers;
  return used;
}

std::string UserKernel::assembly() const {
  if (device_.is_cpu()) {
    return compiler::cpu::assembly(function_, compiler::cpu::target(backends::cpu::chosen_level()));
  }
  if (!device_.is_cuda()) fail<NotImplementedError>("the device {} shows no assembly", device_);
  const runtime::Chip& chip = runtime::backend(device_).chip();
  const compiler::simt::Target target{std::stoi(chip.architecture.substr(std::strlen("sm_"))),
                                      chip.near_bytes};
  return cuda::to_ptx(compiler::simt::lower(function_, target), target.architecture);
}

}  // namespace rushlight::ops
