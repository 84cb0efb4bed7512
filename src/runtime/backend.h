#pragma once

#include <memory>
#include <string>

#include "rushlight/base/device.h"
#include "rushlight/ir/function.h"

namespace rushlight::runtime {

/// What ops need to know of a chip to choose their block sizes.
struct Chip {
  std::string name;
  /// The instruction set, such as "avx512" or "sm_90".
  std::string architecture;
  /// Whether a program is a block of many threads, as on a GPU, rather than one thread.
  bool simt = false;
  /// Cores, or multiprocessors.
  int64_t processors = 1;
  /// The width of one vector register or, on a GPU, of one thread's widest access.
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  /// The first-level data cache, or the shared memory that one block may use.
  int64_t near_bytes = 32 << 10;
  /// The second-level cache.
  int64_t far_bytes = 1 << 20;
  int64_t memory_bytes = 0;
};

/// What each program of a GPU kernel occupies. 0 where that is not known or does not apply.
struct Resources {
  int64_t shared_bytes = 0;
  int64_t registers = 0;      ///< For each thread.
  int64_t spilled_bytes = 0;  ///< For each thread.
};

/// A compiled kernel, loaded on one device.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Runs one program for each point of `grid`, with one slot for each parameter. An empty grid
  /// runs nothing. A failed Assert raises from here on a CPU, and from the next synchronisation on
  /// a GPU. A CPU runs a grid of one program on the calling thread, and shares out any other.
  virtual void launch(const ir::Grid& grid, const ir::Slot* arguments) const = 0;

  virtual Resources resources() const { return {}; }
};

enum class Transfer : uint8_t { HostToDevice, DeviceToHost, DeviceToDevice };

/// One device. Work is ordered as it was submitted. Every method is thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Chip& chip() const = 0;
  /// How many programs can run at once: the pool's threads, or the multiprocessors.
  virtual int64_t parallelism() const { return chip().processors; }

  /// Takes memory from the system, aligned to 256 bytes; null if there is none. Tensors get theirs
  /// from the caching allocator, which calls this.
  virtual void* reserve(size_t bytes) = 0;
  virtual void release(void* memory, size_t bytes) noexcept = 0;

  /// On return the host's side of the copy is done with. DeviceToHost is a synchronisation.
  virtual void copy(void* to, const void* from, size_t bytes, Transfer transfer) = 0;
  /// Waits for all submitted work, and raises the first Assert that failed in it.
  virtual void synchronize() = 0;

  /// Compiles `function`, or takes it from the kernel cache.
  virtual std::unique_ptr<Executable> load(const ir::Function& function) = 0;
};

/// How the devices of one type are found. A backend defines one at namespace scope.
struct Driver {
  /// Registers this driver. `count` does not raise, and leaves the device usable in a child process
  /// after `fork`. `open` raises with the reason if there is no such device.
  Driver(DeviceType type, int (*count)(), std::unique_ptr<Backend> (*open)(int index));
};

int device_count(DeviceType type);

/// The backend of a resolved device, opened at first use.
Backend& backend(Device device);
/// Whether `backend(device)` has been called with success.
bool is_open(Device device);

/// The form in which tensors hold `device`: "cuda" gets the current index and "cpu:0" loses its
/// own.
Device resolve(Device device);
/// Sets this thread's current CUDA device.
void set_current_device(Device device);

}  // namespace rushlight::runtime
