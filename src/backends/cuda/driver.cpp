#include "rushlight/backends/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <vector>

#include "rushlight/base/error.h"

namespace rushlight::cuda {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";
constexpr Status kNotInitialized = 3;
constexpr Status kNoDevice = 100;
/// The first that reads the PTX that we write.
constexpr int kOldestVersion = 12000;
constexpr std::string_view kForkAdvice =
    "CUDA cannot be used in a process that was forked after its parent had used CUDA. Start the "
    "process with the 'spawn' or 'forkserver' method of multiprocessing, or fork before using "
    "CUDA.";

std::atomic<bool> initialised = false;
std::atomic<bool> forked = false;

template <class Function>
void bind(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr)
    fail("CUDA is not available: the NVIDIA driver is too old to have {}", name);
}

Driver bind_all(void* library) {
  Driver calls{};
#define RUSHLIGHT_BIND(name, suffix) bind(library, "cu" #name suffix, calls.name)
  RUSHLIGHT_BIND(GetErrorString, "");
  RUSHLIGHT_BIND(DriverGetVersion, "");
  RUSHLIGHT_BIND(DeviceGetCount, "");
  RUSHLIGHT_BIND(DeviceGet, "");
  RUSHLIGHT_BIND(DeviceGetName, "");
  RUSHLIGHT_BIND(DeviceGetAttribute, "");
  RUSHLIGHT_BIND(DeviceGetUuid, "_v2");
  RUSHLIGHT_BIND(DeviceCanAccessPeer, "");
  RUSHLIGHT_BIND(DeviceTotalMem, "_v2");
  RUSHLIGHT_BIND(DevicePrimaryCtxRetain, "");
  RUSHLIGHT_BIND(CtxGetCurrent, "");
  RUSHLIGHT_BIND(CtxSetCurrent, "");
  RUSHLIGHT_BIND(CtxSynchronize, "");
  RUSHLIGHT_BIND(CtxEnablePeerAccess, "");
  RUSHLIGHT_BIND(CtxGetStreamPriorityRange, "");
  RUSHLIGHT_BIND(MemAddressReserve, "");
  RUSHLIGHT_BIND(MemAddressFree, "");
  RUSHLIGHT_BIND(MemCreate, "");
  RUSHLIGHT_BIND(MemRelease, "");
  RUSHLIGHT_BIND(MemMap, "");
  RUSHLIGHT_BIND(MemUnmap, "");
  RUSHLIGHT_BIND(MemSetAccess, "");
  RUSHLIGHT_BIND(MemAlloc, "_v2");
  RUSHLIGHT_BIND(MemFree, "_v2");
  RUSHLIGHT_BIND(MemFreeHost, "");
  RUSHLIGHT_BIND(MemGetInfo, "_v2");
  RUSHLIGHT_BIND(MemHostAlloc, "");
  RUSHLIGHT_BIND(MemHostGetDevicePointer, "_v2");
  RUSHLIGHT_BIND(IpcGetMemHandle, "");
  RUSHLIGHT_BIND(IpcOpenMemHandle, "_v2");
  RUSHLIGHT_BIND(IpcCloseMemHandle, "");
  RUSHLIGHT_BIND(MemsetD32Async, "");
  RUSHLIGHT_BIND(MemcpyHtoDAsync, "_v2");
  RUSHLIGHT_BIND(MemcpyDtoHAsync, "_v2");
  RUSHLIGHT_BIND(MemcpyAsync, "");
  RUSHLIGHT_BIND(MemcpyPeerAsync, "");
  RUSHLIGHT_BIND(StreamCreateWithPriority, "");
  RUSHLIGHT_BIND(StreamGetPriority, "");
  RUSHLIGHT_BIND(StreamQuery, "");
  RUSHLIGHT_BIND(StreamSynchronize, "");
  RUSHLIGHT_BIND(StreamWaitEvent, "");
  RUSHLIGHT_BIND(StreamBeginCapture, "_v2");
  RUSHLIGHT_BIND(StreamEndCapture, "");
  RUSHLIGHT_BIND(GraphInstantiateWithFlags, "");
  RUSHLIGHT_BIND(GraphLaunch, "");
  RUSHLIGHT_BIND(GraphGetNodes, "");
  RUSHLIGHT_BIND(GraphDebugDotPrint, "");
  RUSHLIGHT_BIND(GraphExecDestroy, "");
  RUSHLIGHT_BIND(GraphDestroy, "");
  RUSHLIGHT_BIND(EventCreate, "");
  RUSHLIGHT_BIND(EventDestroy, "_v2");
  RUSHLIGHT_BIND(EventRecordWithFlags, "");
  RUSHLIGHT_BIND(EventQuery, "");
  RUSHLIGHT_BIND(EventElapsedTime, "");
  RUSHLIGHT_BIND(EventSynchronize, "");
  RUSHLIGHT_BIND(LinkCreate, "_v2");
  RUSHLIGHT_BIND(LinkAddData, "_v2");
  RUSHLIGHT_BIND(LinkComplete, "");
  RUSHLIGHT_BIND(LinkDestroy, "");
  RUSHLIGHT_BIND(ModuleLoadData, "");
  RUSHLIGHT_BIND(ModuleUnload, "");
  RUSHLIGHT_BIND(ModuleGetFunction, "");
  RUSHLIGHT_BIND(TensorMapEncodeTiled, "");
  RUSHLIGHT_BIND(FuncGetAttribute, "");
  RUSHLIGHT_BIND(FuncSetAttribute, "");
  RUSHLIGHT_BIND(LaunchKernel, "");
  RUSHLIGHT_BIND(LaunchKernelEx, "");
#undef RUSHLIGHT_BIND
  return calls;
}

std::string_view describe(const Driver& calls, Status status) {
  const char* text = nullptr;
  return calls.GetErrorString(status, &text) == kSuccess ? text : "unknown error";
}

Driver initialise() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(
        "CUDA is not available: found no NVIDIA driver ({} could not be loaded). Install the "
        "driver, or use device='cpu'.",
        kLibrary);
  }
  const Driver calls = bind_all(library);
  Status (*init)(unsigned) = nullptr;
  bind(library, "cuInit", init);
  const Status status = init(0);
  if (status == kNoDevice)
    fail("CUDA is not available: the NVIDIA driver found no GPU. Check CUDA_VISIBLE_DEVICES.");
  if (status != kSuccess) {
    fail("CUDA is not available: the NVIDIA driver failed to start ({}). {}",
         describe(calls, status), status == kNotInitialized ? kForkAdvice : "");
  }
  int version = 0;
  calls.DriverGetVersion(&version);
  if (version < kOldestVersion) {
    fail("CUDA is not available: the NVIDIA driver supports CUDA {}.{}, but 12.0 is needed",
         version / 1000, version % 1000 / 10);
  }
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  initialised = true;
  return calls;
}

/// Asks the management library that comes with the driver, which survives a fork.
std::optional<int> count_installed() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  const auto init = reinterpret_cast<int (*)()>(dlsym(library, "nvmlInit_v2"));
  const auto get_count =
      reinterpret_cast<int (*)(unsigned*)>(dlsym(library, "nvmlDeviceGetCount_v2"));
  const auto shut_down = reinterpret_cast<int (*)()>(dlsym(library, "nvmlShutdown"));

  if (init == nullptr || get_count == nullptr || shut_down == nullptr || init() != 0)
    return std::nullopt;
  unsigned count = 0;
  const bool counted = get_count(&count) == 0 && count > 0;
  shut_down();
  return counted ? std::optional(static_cast<int>(count)) : std::nullopt;
}

/// The list ends before its first invalid number. Only the driver can judge names such as "GPU-8a".
std::optional<int> count_visible(std::string_view list, int installed) {
  std::vector<int> seen;
  while (!list.empty()) {
    const std::string_view entry = list.substr(0, list.find(','));
    list.remove_prefix(std::min(entry.size() + 1, list.size()));
    int index = 0;
    if (std::from_chars(entry.begin(), entry.end(), index).ec != std::errc{}) return std::nullopt;
    if (index < 0 || index >= installed) break;
    if (std::find(seen.begin(), seen.end(), index) != seen.end()) return 0;
    seen.push_back(index);
  }
  return static_cast<int>(seen.size());
}

}  // namespace

const Driver& driver() {
  if (is_forked()) [[unlikely]] {
    fail("{}", kForkAdvice);
  }
  static const Driver calls = initialise();
  return calls;
}

bool is_forked() { return forked.load(std::memory_order_relaxed); }

void fail_call(Status status, std::string_view doing) {
  throw_error(status == kOutOfMemory ? OutOfMemoryError : RuntimeError,
              format("CUDA error while {}: {}", doing, describe(driver(), status)));
}

int count_devices() {
  static const bool has_driver = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL) != nullptr;
  if (!has_driver) return 0;
  if (!initialised || is_forked()) {
    static const std::optional<int> installed = count_installed();
    // Unlike our own variables, this one means something when it is empty.
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
    const std::optional<int> count =
        installed && visible != nullptr ? count_visible(visible, *installed) : installed;
    if (count) return *count;
  }
  try {
    int count = 0;
    return driver().DeviceGetCount(&count) == kSuccess ? count : 0;
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace rushlight::cuda
