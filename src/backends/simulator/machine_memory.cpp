// The memory of a Machine, and copies.

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "rushlight/backends/simulator/machine.h"
#include "rushlight/backends/simulator/pinned_memory.h"
#include "rushlight/base/shape.h"
#include "rushlight/compiler/simt/program.h"

namespace rushlight::simulator {

using runtime::Transfer;

bool Machine::take_memory(void* start, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (reserved_ + bytes > chip().memory_bytes) return false;
  // A vector that starts inside may be read whole.
  memory_.add(start, round_up(bytes, compiler::simt::kVectorBytes));
  reserved_ += bytes;
  return true;
}

void Machine::give_back_memory(void* start, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  memory_.remove(start);
  reserved_ -= bytes;
}

void* Machine::reserve(size_t bytes) {
  if (bytes > static_cast<size_t>(chip().memory_bytes)) return nullptr;
  const auto size = static_cast<int64_t>(bytes);
  void* memory = bytes < kMappingBytes ? std::aligned_alloc(256, round_up(size + 1, 256))
                                       : reserve_addresses(bytes);
  if (memory == nullptr || take_memory(memory, size)) return memory;
  bytes < kMappingBytes ? std::free(memory) : release_addresses(memory, bytes);
  return nullptr;
}

void Machine::release(void* memory, size_t bytes) noexcept {
  wait_for_all_streams();
  give_back_memory(memory, static_cast<int64_t>(bytes));
  bytes < kMappingBytes ? std::free(memory) : release_addresses(memory, bytes);
}

/// Nominal figures, for libraries that choose an algorithm by bandwidth.
runtime::MemoryBus Machine::bus() const { return {.clock_khz = kClockKhz, .width_bits = 4096}; }

int64_t Machine::free_bytes() {
  const std::scoped_lock lock(mutex_);
  return chip().memory_bytes - reserved_;
}

void* Machine::reserve_pinned(size_t bytes) { return allocate_pinned(bytes); }

void Machine::release_pinned(void* memory) noexcept { free_pinned(memory); }

void* Machine::reserve_addresses(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start != MAP_FAILED ? start : nullptr;
}

void Machine::release_addresses(void* start, size_t bytes) noexcept { munmap(start, bytes); }

bool Machine::map(void* start, size_t bytes) {
  return take_memory(start, static_cast<int64_t>(bytes));
}

void Machine::unmap(void* start, size_t bytes) noexcept {
  give_back_memory(start, static_cast<int64_t>(bytes));
  madvise(start, bytes, MADV_DONTNEED);
}

/// The host's shared memory, which this device's kernels may access.
class Machine::SharedWindow final : public runtime::HostWindow {
 public:
  template <class SizeOrTicket>
  SharedWindow(Machine& machine, const SizeOrTicket& given) : HostWindow(given), machine_(machine) {
    if (!machine.take_memory(data_, ticket_.bytes)) {
      throw_error(OutOfMemoryError, format("there is no room to share {} bytes", ticket_.bytes));
    }
  }

  ~SharedWindow() override {
    machine_.wait_for_all_streams();
    machine_.give_back_memory(data_, ticket_.bytes);
  }

 private:
  Machine& machine_;
};

Ref<runtime::Window> Machine::create_window(int64_t bytes) {
  return make_ref<SharedWindow>(*this, bytes);
}

Ref<runtime::Window> Machine::open_window(const runtime::Ticket& ticket) {
  return make_ref<SharedWindow>(*this, ticket);
}

void Machine::copy_now(void* to, Machine* to_owner, const void* from, Machine* from_owner,
                       size_t bytes) {
  for (const auto& [owner, address] :
       {std::pair<Machine*, const void*>(to_owner, to), std::pair(from_owner, from)}) {
    if (owner == nullptr) continue;
    const std::scoped_lock lock(owner->mutex_);
    owner->memory_.check(reinterpret_cast<uint64_t>(address), bytes, 1);
  }
  std::memmove(to, from, bytes);
}

void Machine::copy_with_host(void* to, const void* from, size_t bytes, Transfer transfer,
                             Handle stream) {
  wait_for_stream(stream);
  const bool upload = transfer == Transfer::HostToDevice;
  copy_now(to, upload ? this : nullptr, from, upload ? nullptr : this, bytes);
}

void Machine::start_copy(void* to, const void* from, size_t bytes, Transfer transfer,
                         Handle stream) {
  Machine* to_owner = transfer != Transfer::DeviceToHost ? this : nullptr;
  Machine* from_owner = transfer != Transfer::HostToDevice ? this : nullptr;
  start(
      stream, "copy", [=] { copy_now(to, to_owner, from, from_owner, bytes); },
      /*put_off=*/transfer != Transfer::DeviceToDevice);
}

void Machine::start_copy_to(Accelerator& peer, void* to, const void* from, size_t bytes,
                            Handle stream) {
  auto* target = &static_cast<Machine&>(peer);
  start(stream, "copy", [=, this] { copy_now(to, target, from, this, bytes); }, /*put_off=*/true);
}

}  // namespace rushlight::simulator
