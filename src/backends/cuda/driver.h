#pragma once

// The calls that we use of the CUDA driver, which is opened at run time.

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rushlight::cuda {

using Status = int;
using Handle = void*;  ///< A context, module, function, stream, event or linker.
using DevicePointer = uint64_t;

inline constexpr Status kSuccess = 0;
inline constexpr Status kOutOfMemory = 2;

enum class Attribute : int {  // NOLINT(performance-enum-size): the driver's ABI.
  Multiprocessors = 16,
  MemoryClockKhz = 36,
  MemoryBusBits = 37,
  SecondLevelCacheBytes = 38,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  SharedBytesPerBlock = 97,
};

/// Each member has the name of the driver's function, without "cu" and any version suffix.
struct Driver {
  Status (*GetErrorString)(Status, const char**);
  Status (*DriverGetVersion)(int*);
  Status (*DeviceGetCount)(int*);
  Status (*DeviceGet)(int*, int);
  Status (*DeviceGetName)(char*, int, int);
  Status (*DeviceGetAttribute)(int*, Attribute, int);
  Status (*DeviceTotalMem)(size_t*, int);
  Status (*DevicePrimaryCtxRetain)(Handle*, int);
  Status (*CtxGetCurrent)(Handle*);
  Status (*CtxSetCurrent)(Handle);
  Status (*MemAlloc)(DevicePointer*, size_t);
  Status (*MemFree)(DevicePointer);
  Status (*MemFreeHost)(void*);
  Status (*MemGetInfo)(size_t*, size_t*);
  Status (*MemHostAlloc)(void**, size_t, unsigned);
  Status (*MemHostGetDevicePointer)(DevicePointer*, void*, unsigned);
  Status (*MemsetD32Async)(DevicePointer, unsigned, size_t, Handle);
  Status (*MemcpyHtoD)(DevicePointer, const void*, size_t);
  Status (*MemcpyDtoH)(void*, DevicePointer, size_t);
  Status (*MemcpyHtoDAsync)(DevicePointer, const void*, size_t, Handle);
  Status (*MemcpyDtoHAsync)(void*, DevicePointer, size_t, Handle);
  Status (*MemcpyAsync)(DevicePointer, DevicePointer, size_t, Handle);
  Status (*StreamSynchronize)(Handle);
  Status (*EventCreate)(Handle*, unsigned);
  Status (*EventRecord)(Handle, Handle);
  Status (*EventSynchronize)(Handle);
  Status (*LinkCreate)(unsigned, int*, void**, Handle*);
  Status (*LinkAddData)(Handle, int, const void*, size_t, const char*, unsigned, int*, void**);
  Status (*LinkComplete)(Handle, void**, size_t*);
  Status (*LinkDestroy)(Handle);
  Status (*ModuleLoadData)(Handle*, const void*);
  Status (*ModuleUnload)(Handle);
  Status (*ModuleGetFunction)(Handle*, Handle, const char*);
  Status (*FuncSetAttribute)(Handle, int, int);
  Status (*LaunchKernel)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned, Handle, const void**, void**);
};

/// Opens and initialises the driver at the first call. Raises with the reason if it cannot, or if
/// this process was forked from one that had.
const Driver& driver();

/// Whether this process was forked from one that had initialised the driver.
bool is_forked();

[[noreturn]] void fail_call(Status status, std::string_view doing);

/// `doing` completes "CUDA error while ...".
inline void check(Status status, std::string_view doing) {
  if (status != kSuccess) [[unlikely]] {
    fail_call(status, doing);
  }
}

/// Does not raise. Avoids initialising the driver, after which forked children could not use it.
int count_devices();

}  // namespace rushlight::cuda
