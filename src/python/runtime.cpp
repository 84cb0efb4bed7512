// Defaults, threads, devices and memory.

#include "rushlight/base/thread_pool.h"
#include "rushlight/ops/determinism.h"
#include "rushlight/ops/matmul/simt_gemm.h"
#include "rushlight/python/bind.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/backend.h"
#include "rushlight/tensor/transfers.h"

namespace rushlight::python {
namespace {

using runtime::resolve;

Object chip_of(Device device) {
  const runtime::Chip& chip = runtime::backend(resolve(device)).chip();
  return Object::own(Py_BuildValue("{s:s,s:s,s:l,s:l,s:l,s:l}", "name", chip.name.c_str(),
                                   "architecture", chip.architecture.c_str(), "processors",
                                   chip.processors, "memory_bytes", chip.memory_bytes, "near_bytes",
                                   chip.near_bytes, "far_bytes", chip.far_bytes));
}

Object memory_statistics(Device device) {
  const runtime::MemoryStatistics used = runtime::memory_statistics(resolve(device));
  return Object::own(Py_BuildValue("{s:l,s:l,s:l,s:l}", "allocated", used.allocated, "reserved",
                                   used.reserved, "peak_allocated", used.peak_allocated,
                                   "peak_reserved", used.peak_reserved));
}

void install(PyObject* module) {
  add_functions(
      module,
      {
          function("get_default_dtype", "", [] { return default_dtype(); }),
          function("set_default_dtype", "d", [](DType dtype) { set_default_dtype(dtype); }),
          function("get_default_device", "", [] { return thread_state().default_device; }),
          function("set_default_device", "",
                   [](Device device) { thread_state().default_device = device; }),
          function("is_tf32_allowed", "", [] { return ops::is_tf32_allowed(); }),
          function("allow_tf32", "", [](bool allowed) { ops::allow_tf32(allowed); }),
          function("set_deterministic", "", [](bool on) { ops::must_be_deterministic = on; }),
          function("get_num_threads", "", [] { return thread_count(); }),
          function("set_num_threads", "", [](int64_t count) { set_thread_count(count); }),
          function("device_count", "",
                   [](std::optional<Device> device) {
                     return runtime::device_count(device ? device->type : DeviceType::CUDA);
                   }),
          function("current_device", "", [] { return resolve({DeviceType::CUDA}).index; }),
          function("set_device", "", [](Device device) { runtime::set_current_device(device); }),
          function("is_device_open", "",
                   [](Device device) { return runtime::is_open(resolve(device)); }),
          function("synchronize", "",
                   [](Device device) { runtime::backend(resolve(device)).synchronize(); }),
          function("host_reads", "",
                   [] { return tuple_of(host_reads().elements, host_reads().blocks); }),
          function("chip", "", [](Device device) { return chip_of(device); }),
          function("memory_bus", "",
                   [](Device device) {
                     const runtime::MemoryBus bus = runtime::accelerator(resolve(device)).bus();
                     return tuple_of(bus.clock_khz, bus.width_bits);
                   }),
          function(
              "free_memory", "",
              [](Device device) { return runtime::accelerator(resolve(device)).free_bytes(); }),
          function("empty_cache", "", [](Device device) { runtime::empty_cache(resolve(device)); }),
          function("memory_statistics", "",
                   [](Device device) { return memory_statistics(device); }),
          function("reset_peak_memory", "",
                   [](Device device) { runtime::reset_peak_memory(resolve(device)); }),
      });
}

const Part kRuntime{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
