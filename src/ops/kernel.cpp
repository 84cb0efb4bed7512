#include "rushlight/ops/kernel.h"

#include <bit>

#include "rushlight/ir/builder.h"
#include "rushlight/ops/complex/expand.h"
#include "rushlight/runtime/kernel_table.h"
#include "rushlight/tensor/operator.h"
#include "rushlight/tensor/running_op.h"

namespace rushlight::ops {
namespace {

/// The widest access of a GPU thread.

/// What a kernel is told about an array.
struct ArrayClass {
  explicit ArrayClass(const Strided& array) {
    if (!array.specialised) return;
    const auto rank = static_cast<int8_t>(array.sizes.size());
    const auto last = static_cast<int8_t>(rank - 1);
    if (rank > 0 && (array.strides[last] == 1 || array.sizes[last] == 1)) {
      unit_dim = last;
    } else if (rank > 0 && array.strides[last] == 0) {
      last_stride = 0;
    } else if (rank > 0 && array.strides[last] == -1 && array.storage->device().is_cpu()) {
      last_stride = -1;
    } else if (rank > 1 && array.strides[last - 1] == 1) {
      unit_dim = static_cast<int8_t>(last - 1);
    }
    const Device device = array.storage->device();
    if (unit_dim < 0 || device.is_cpu() || !(device.is_cuda() || chip(device).simt)) return;
    auto bits = reinterpret_cast<intptr_t>(array.data);
    for (int8_t i = 0; i < rank; ++i) {
      if (i != unit_dim && array.sizes[i] > 1) bits |= array.strides[i] * size_of(array.dtype);
    }
    aligned = bits % kVectorBytes == 0;
    whole_vectors = aligned && array.sizes[unit_dim] * size_of(array.dtype) % kVectorBytes == 0;
  }

  bool is_constant(int64_t dim, size_t rank) const {
    return dim == unit_dim || (last_stride != 1 && dim + 1 == static_cast<int64_t>(rank));
  }

  int8_t unit_dim = -1;
  int8_t last_stride = 1;      ///< Unless it is 1, the constant for the last dimension.
  bool aligned = false;        ///< Every row starts on a vector.
  bool whole_vectors = false;  ///< And ends on one.
};

/// Keeps the memory of a launch in place while other threads may run.
class Pins {
 public:
  explicit Pins(List<Storage*> storages) : storages_(storages) {
    for (Storage* storage : storages_) {
      storage->retain();
      ++storage->pins;
    }
  }
  ~Pins() {
    for (Storage* storage : storages_) {
      --storage->pins;
      storage->release();
    }
  }
  Pins(const Pins&) = delete;
  Pins& operator=(const Pins&) = delete;

 private:
  List<Storage*> storages_;
};

/// Puts `op` before the message of each check.
void name_checks(ir::Region& region, std::string_view op) {
  for (ir::Instruction& instruction : region.body) {
    if (instruction.opcode == ir::Opcode::Assert && !instruction.text.starts_with(op)) {
      instruction.text = format("{}: {}", op, instruction.text);
    }
    for (ir::Region& inner : instruction.regions) name_checks(inner, op);
  }
}

runtime::Backend& planning_backend(Device device) {
  return runtime::backend(device.is_meta() ? kCPU : device);
}

}  // namespace

Strided::Strided(const Tensor& tensor)
    : Strided(tensor, tensor.defined() ? tensor.sizes() : IntList(),
              tensor.defined() ? tensor.strides() : IntList()) {}

Strided::Strided(const Tensor& tensor, IntList sizes, IntList strides, int64_t offset)
    : sizes(sizes), strides(strides) {
  if (!tensor.defined()) return;
  constexpr Layers kDifferentiating = bit(Layer::Autograd) | bit(Layer::Forward);
  const Layers layers = tensor.layers() & kDifferentiating;
  if (layers != 0 && (layers & ~thread_state().suppressed) != 0) [[unlikely]] {
    fail(
        "a kernel was launched on a tensor that is being differentiated, which would lose a "
        "gradient. Launch it from the `kernel` of an Op");
  }
  storage = tensor.storage().get();
  dtype = tensor.dtype();
  data = tensor.data();
  if (data != nullptr) data += offset * size_of(dtype);
}

const runtime::Chip& chip(Device device) { return planning_backend(device).chip(); }
int64_t parallelism(Device device) { return planning_backend(device).parallelism(); }

ir::Options& kernel_options() { return ir::Builder::current().function().options; }
void name_kernel(std::string_view name) { ir::Builder::current().function().name = name; }

namespace detail {

Launch::Launch(const void* kernel, std::string_view name) : name_(name) {
  key_.push_back(reinterpret_cast<uintptr_t>(kernel));
}

void Launch::add(const Strided& array) {
  if (array.storage == nullptr) {
    add_word(~uint64_t{0});
    return;
  }
  if (!storages_.empty() && storages_[0]->device() != array.storage->device()) {
    fail_mixed_devices(name_, storages_[0]->device(), array.storage->device());
  }
  storages_.push_back(array.storage);

  const ArrayClass kind(array);
  add_word(uint64_t{std::bit_cast<uint32_t>(kind)} << 32 | array.sizes.size() << 8 |
           static_cast<uint64_t>(array.dtype));
  slots_.push_back(reinterpret_cast<uintptr_t>(array.data));
  for (size_t i = 0; i < array.sizes.size(); ++i) {
    slots_.push_back(array.sizes[i]);
    // The stride of a single element is arbitrary; 0 keeps any promise of alignment.
    if (!kind.is_constant(static_cast<int64_t>(i), array.sizes.size())) {
      slots_.push_back(array.sizes[i] > 1 ? array.strides[i] : 0);
    }
  }
}

Array Launch::declare(const Strided& array) {
  if (array.storage == nullptr) return {};
  const ArrayClass kind(array);
  const int64_t vector = kVectorBytes / size_of(array.dtype);
  Array declared{
      ir::multiple_of(ir::pointer_parameter(array.dtype), kind.aligned ? kVectorBytes : 1)};
  for (int64_t i = 0; i < static_cast<int64_t>(array.sizes.size()); ++i) {
    const bool whole = i == kind.unit_dim && kind.whole_vectors;
    declared.sizes.push_back(ir::multiple_of(ir::parameter(ir::i64), whole ? vector : 1));
    declared.strides.push_back(
        kind.is_constant(i, array.sizes.size())
            ? ir::full({}, kind.last_stride, ir::i64)
            : ir::multiple_of(ir::parameter(ir::i64), kind.aligned ? vector : 1));
  }
  return declared;
}

void Launch::add(const Argument& argument) {
  add_word(static_cast<uint64_t>(argument.dtype));
  slots_.push_back(argument.bits);
  if (is_complex(argument.dtype)) slots_.push_back(argument.imaginary_bits);
}

Tile Launch::declare(const Argument& argument) { return ir::parameter(argument.dtype); }

void Launch::run(const Grid& grid, FunctionRef<void()> build) {
  invariant(!storages_.empty(), "a kernel was launched without an array");
  const Device device = storages_[0]->device();
  if (device.is_meta() || grid.count() == 0) return;
  add_word(std::bit_cast<uint16_t>(device));
  const runtime::Executable* executable = runtime::find_kernel(key_);
  if (executable == nullptr && !device.is_cpu()) {
    // A failed check raises long after its op, so a kernel with checks has a version for each op.
    add_word(std::hash<std::string_view>()(RunningOp::called_name()));
    executable = runtime::find_kernel(key_);
  }
  if (executable != nullptr && (grid.count() == 1 || !device.is_cpu())) [[likely]] {
    executable->launch(grid, slots_.data());
    return;
  }
  const Pins pins(storages_);
  (executable != nullptr ? executable : load(build))->launch(grid, slots_.data());
}

const runtime::Executable* Launch::load(FunctionRef<void()> build) {
  ir::Function function;
  {
    ir::Builder builder(std::string(name_), {.streaming = true});
    build();
    function = expand_complex(builder.finish());
  }
  const Device device = storages_[0]->device();
  if (!device.is_cpu()) {
    name_checks(function.body, RunningOp::called_name());
    if (ir::assertions(function).empty()) key_.pop_back();
  }
  return runtime::add_kernel(key_, runtime::backend(device).load(function));
}

}  // namespace detail

}  // namespace rushlight::ops
