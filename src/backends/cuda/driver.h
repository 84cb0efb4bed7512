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
inline constexpr Status kNotReady = 600;
inline constexpr Status kCaptureUnjoined = 904;

/// A flag of `EventCreate`.
inline constexpr unsigned kWithoutTiming = 2;

enum class Attribute : int {  // NOLINT(performance-enum-size): the driver's ABI.
  StaticSharedBytesPerBlock = 8,
  ClockKhz = 13,
  Multiprocessors = 16,
  Integrated = 18,
  PciBus = 33,
  PciDevice = 34,
  MemoryClockKhz = 36,
  MemoryBusBits = 37,
  SecondLevelCacheBytes = 38,
  ThreadsPerMultiprocessor = 39,
  PciDomain = 50,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  SharedBytesPerMultiprocessor = 81,
  RegistersPerMultiprocessor = 82,
  MultiGpuBoard = 84,
  SharedBytesPerBlock = 97,
};

/// A device, as the calls for virtual memory name it.
struct MemoryLocation {
  int type = 1;
  int device;
};

/// Asks for a device's own memory.
struct MemoryProperties {
  int type = 1;
  int shareable_as = 0;
  MemoryLocation location;
  void* windows_only = nullptr;
  uint64_t flags = 0;
};

/// Lets a device read and write.
struct MemoryAccess {
  MemoryLocation location;
  int flags = 3;
};

/// Names an allocation to other processes.
struct IpcHandle {
  char bytes[64];
};

struct LaunchAttribute {
  int64_t which;
  int32_t value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// Each member has the name of the driver's function, without "cu" and any version suffix.
struct Driver {
  Status (*GetErrorString)(Status, const char**);
  Status (*DriverGetVersion)(int*);
  Status (*DeviceGetCount)(int*);
  Status (*DeviceGet)(int*, int);
  Status (*DeviceGetName)(char*, int, int);
  Status (*DeviceGetAttribute)(int*, Attribute, int);
  Status (*DeviceGetUuid)(char*, int);
  Status (*DeviceCanAccessPeer)(int*, int, int);
  Status (*DeviceTotalMem)(size_t*, int);
  Status (*DevicePrimaryCtxRetain)(Handle*, int);
  Status (*CtxGetCurrent)(Handle*);
  Status (*CtxSetCurrent)(Handle);
  Status (*CtxSynchronize)();
  Status (*CtxEnablePeerAccess)(Handle, unsigned);
  Status (*CtxGetStreamPriorityRange)(int*, int*);
  Status (*MemAddressReserve)(DevicePointer*, size_t, size_t, DevicePointer, uint64_t);
  Status (*MemAddressFree)(DevicePointer, size_t);
  Status (*MemCreate)(uint64_t*, size_t, const MemoryProperties*, uint64_t);
  Status (*MemRelease)(uint64_t);
  Status (*MemMap)(DevicePointer, size_t, size_t, uint64_t, uint64_t);
  Status (*MemUnmap)(DevicePointer, size_t);
  Status (*MemSetAccess)(DevicePointer, size_t, const MemoryAccess*, size_t);
  Status (*MemAlloc)(DevicePointer*, size_t);
  Status (*MemFree)(DevicePointer);
  Status (*MemFreeHost)(void*);
  Status (*MemGetInfo)(size_t*, size_t*);
  Status (*MemHostAlloc)(void**, size_t, unsigned);
  Status (*MemHostGetDevicePointer)(DevicePointer*, void*, unsigned);
  Status (*IpcGetMemHandle)(IpcHandle*, DevicePointer);
  Status (*IpcOpenMemHandle)(DevicePointer*, IpcHandle, unsigned);
  Status (*IpcCloseMemHandle)(DevicePointer);
  Status (*MemsetD32Async)(DevicePointer, unsigned, size_t, Handle);
  Status (*MemcpyHtoDAsync)(DevicePointer, const void*, size_t, Handle);
  Status (*MemcpyDtoHAsync)(void*, DevicePointer, size_t, Handle);
  Status (*MemcpyAsync)(DevicePointer, DevicePointer, size_t, Handle);
  Status (*MemcpyPeerAsync)(DevicePointer, Handle, DevicePointer, Handle, size_t, Handle);
  Status (*StreamCreateWithPriority)(Handle*, unsigned, int);
  Status (*StreamGetPriority)(Handle, int*);
  Status (*StreamQuery)(Handle);
  Status (*StreamSynchronize)(Handle);
  Status (*StreamWaitEvent)(Handle, Handle, unsigned);
  Status (*StreamBeginCapture)(Handle, int);
  Status (*StreamEndCapture)(Handle, Handle*);
  Status (*GraphInstantiateWithFlags)(Handle*, Handle, uint64_t);
  Status (*GraphLaunch)(Handle, Handle);
  Status (*GraphGetNodes)(Handle, Handle*, size_t*);
  Status (*GraphDebugDotPrint)(Handle, const char*, unsigned);
  Status (*GraphExecDestroy)(Handle);
  Status (*GraphDestroy)(Handle);
  Status (*EventCreate)(Handle*, unsigned);
  Status (*EventDestroy)(Handle);
  Status (*EventRecordWithFlags)(Handle, Handle, unsigned);
  Status (*EventQuery)(Handle);
  Status (*EventElapsedTime)(float*, Handle, Handle);
  Status (*EventSynchronize)(Handle);
  Status (*LinkCreate)(unsigned, int*, void**, Handle*);
  Status (*LinkAddData)(Handle, int, const void*, size_t, const char*, unsigned, int*, void**);
  Status (*LinkComplete)(Handle, void**, size_t*);
  Status (*LinkDestroy)(Handle);
  Status (*ModuleLoadData)(Handle*, const void*);
  Status (*ModuleUnload)(Handle);
  Status (*ModuleGetFunction)(Handle*, Handle, const char*);
  Status (*TensorMapEncodeTiled)(void*, int, unsigned, DevicePointer, const int64_t*,
                                 const int64_t*, const int32_t*, const int32_t*, int, int, int,
                                 int);
  Status (*FuncGetAttribute)(int*, int, Handle);
  Status (*FuncSetAttribute)(Handle, int, int);
  Status (*LaunchKernel)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned, Handle, const void**, void**);
  Status (*LaunchKernelEx)(const LaunchConfig*, Handle, const void**, void**);
};

inline DevicePointer address_of(const void* memory) {
  return reinterpret_cast<DevicePointer>(memory);
}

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
