// rushlight's backend interface, on OpenCL's. Kernels compute addresses, so memory is OpenCL's
// shared virtual memory, and a device that has none is left out.

#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <rushlight/backend.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "source.h"

namespace opencl {
namespace {

struct Device {
  cl_device_id id = nullptr;
  cl_context context = nullptr;
  cl_command_queue default_queue = nullptr;
  std::string name;
  std::string compiler;
  std::string options;

  /// Guards `allocations`, and the arguments that a cl_kernel holds.
  std::mutex mutex;
  std::vector<void*> allocations;
};

using Program = std::unique_ptr<_cl_program, decltype(&clReleaseProgram)>;

Device& own(void* device) { return *static_cast<Device*>(device); }

cl_command_queue queue_of(void* device, void* stream) {
  return stream != nullptr ? static_cast<cl_command_queue>(stream) : own(device).default_queue;
}

void check(cl_int status, const char* call) {
  if (status != CL_SUCCESS)
    throw std::runtime_error(std::string(call) + " gave the error " + std::to_string(status));
}

/// Calls a function whose last parameter takes the status.
template <class Function, class... Arguments>
auto create(const char* call, Function function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const auto result = function(arguments..., &status);
  check(status, call);
  return result;
}

template <class Body>
RushlightError guarded(const Body& body) noexcept {
  thread_local std::string reason;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return (reason = error.what()).c_str();
  }
}

/// 0 if the device does not know the question.
template <class Number>
Number number_of(cl_device_id id, cl_device_info question) {
  Number answer = 0;
  clGetDeviceInfo(id, question, sizeof(answer), &answer, nullptr);
  return answer;
}

template <class Function, class... Arguments>
std::string text_of(Function function, Arguments... arguments) {
  size_t size = 0;
  function(arguments..., 0, nullptr, &size);
  std::string text(size, '\0');
  function(arguments..., size, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

std::vector<cl_device_id> find_devices() {
  constexpr cl_uint kMost = 64;
  cl_platform_id platforms[kMost];
  cl_uint platform_count = 0;
  if (clGetPlatformIDs(kMost, platforms, &platform_count) != CL_SUCCESS) return {};
  std::vector<cl_device_id> usable;
  for (cl_uint p = 0; p < std::min(platform_count, kMost); ++p) {
    cl_device_id ids[kMost];
    cl_uint count = 0;
    if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, kMost, ids, &count) != CL_SUCCESS)
      continue;
    std::copy_if(
        ids, ids + std::min(count, kMost), std::back_inserter(usable), [](cl_device_id id) {
          return number_of<cl_device_svm_capabilities>(id, CL_DEVICE_SVM_CAPABILITIES) != 0 &&
                 number_of<cl_uint>(id, CL_DEVICE_ADDRESS_BITS) == 64;
        });
  }
  return usable;
}

const std::vector<cl_device_id>& devices() {
  static const auto* const found = new std::vector(find_devices());
  return *found;
}

/// A CPU would only take turns among the threads of a group, and compiles barriers slowly.
int32_t group_size(cl_device_id id) {
  const auto most = static_cast<int32_t>(number_of<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE));
  if (const char* chosen = std::getenv("RUSHLIGHT_OPENCL_GROUP_SIZE");
      chosen != nullptr && *chosen != '\0') {
    const int size = std::atoi(chosen);
    if (size == 1 || (size >= 32 && size <= most)) return size;
    throw std::runtime_error("RUSHLIGHT_OPENCL_GROUP_SIZE must be 1, or from 32 to " +
                             std::to_string(most));
  }
  const bool is_cpu = (number_of<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
  return is_cpu || most < 32 ? 1 : std::min(most, 256);
}

cl_command_queue new_queue(const Device& device) {
  const cl_queue_properties timed[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
  return create("clCreateCommandQueueWithProperties", clCreateCommandQueueWithProperties,
                device.context, device.id, timed);
}

RushlightError count(int32_t* result) {
  return guarded([&] { *result = static_cast<int32_t>(devices().size()); });
}

RushlightError open(int32_t index, RushlightDeviceInfo* info, void** result) {
  return guarded([&] {
    auto device = std::make_unique<Device>();
    const cl_device_id id = device->id = devices().at(index);
    device->context = create("clCreateContext", clCreateContext, nullptr, 1, &id, nullptr, nullptr);
    device->default_queue = new_queue(*device);
    device->name = text_of(clGetDeviceInfo, id, CL_DEVICE_NAME);
    const bool can_round = (number_of<cl_device_fp_config>(id, CL_DEVICE_SINGLE_FP_CONFIG) &
                            CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    device->options = can_round ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    device->compiler = TRANSLATOR_HASH + device->options + device->name +
                       text_of(clGetDeviceInfo, id, CL_DEVICE_VERSION) +
                       text_of(clGetDeviceInfo, id, CL_DRIVER_VERSION);
    *info = {.name = device->name.c_str(),
             .architecture = "opencl",
             .compiler = device->compiler.c_str(),
             .form = RUSHLIGHT_THREADS,
             .group_size = group_size(id),
             .warp_size = 1,
             .processors = number_of<int32_t>(id, CL_DEVICE_MAX_COMPUTE_UNITS),
             .shared_bytes = number_of<int64_t>(id, CL_DEVICE_LOCAL_MEM_SIZE),
             .memory_bytes = number_of<int64_t>(id, CL_DEVICE_GLOBAL_MEM_SIZE)};
    *result = device.release();
  });
}

// Memory. OpenCL need not align to more than 128 bytes, so we round up within a larger allocation.

constexpr uintptr_t kAlignment = 256;

void* aligned(void* start) {
  return static_cast<char*>(start) + -reinterpret_cast<uintptr_t>(start) % kAlignment;
}

RushlightError allocate(void* device, size_t bytes, void** address) {
  return guarded([&] {
    *address = clSVMAlloc(own(device).context, CL_MEM_READ_WRITE, bytes + kAlignment, 0);
    if (*address == nullptr) return;
    const std::scoped_lock lock(own(device).mutex);
    *address = aligned(own(device).allocations.emplace_back(*address));
  });
}

void release(void* device, void* address) {
  const std::scoped_lock lock(own(device).mutex);
  std::erase_if(own(device).allocations, [&](void* start) {
    if (aligned(start) != address) return false;
    clSVMFree(own(device).context, start);
    return true;
  });
}

RushlightError copy(void* device, void* stream, void* to, const void* from, size_t bytes,
                    int32_t direction) {
  return guarded([&] {
    const bool waits = direction != RUSHLIGHT_WITHIN_DEVICE;
    check(clEnqueueSVMMemcpy(queue_of(device, stream), waits, to, from, bytes, 0, nullptr, nullptr),
          "clEnqueueSVMMemcpy");
  });
}

RushlightError synchronize(void* device, void* stream) {
  return guarded([&] { check(clFinish(queue_of(device, stream)), "clFinish"); });
}

// Kernels.

Program built(const Device& device, cl_program made) {
  Program program(made, clReleaseProgram);
  if (clBuildProgram(made, 1, &device.id, device.options.c_str(), nullptr, nullptr) != CL_SUCCESS) {
    throw std::runtime_error("clBuildProgram failed: " +
                             text_of(clGetProgramBuildInfo, made, device.id, CL_PROGRAM_BUILD_LOG));
  }
  return program;
}

std::string binary_of(const Program& program) {
  size_t size = 0;
  check(clGetProgramInfo(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr),
        "clGetProgramInfo");
  std::string binary(size, '\0');
  char* start = binary.data();
  check(clGetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof(start), &start, nullptr),
        "clGetProgramInfo");
  return binary;
}

RushlightError compile(void* device, const RushlightKernel* kernel,
                       void (*write)(void*, const void*, size_t), void* sink) {
  return guarded([&] {
    const std::string source = to_source(*kernel);
    const char* text = source.c_str();
    const cl_program program = create("clCreateProgramWithSource", clCreateProgramWithSource,
                                      own(device).context, 1, &text, nullptr);
    const std::string binary = binary_of(built(own(device), program));
    write(sink, binary.data(), binary.size());
  });
}

RushlightError load(void* device, const void* binary, size_t bytes, void** kernel) {
  return guarded([&] {
    const auto* start = static_cast<const unsigned char*>(binary);
    const cl_program program =
        create("clCreateProgramWithBinary", clCreateProgramWithBinary, own(device).context, 1,
               &own(device).id, &bytes, &start, nullptr);
    *kernel = create("clCreateKernel", clCreateKernel, built(own(device), program).get(), kEntry);
  });
}

RushlightError launch(void* device, void* stream, void* handle, const int64_t grid[3],
                      int32_t threads, const uint64_t* arguments, int32_t count) {
  return guarded([&] {
    const auto kernel = static_cast<cl_kernel>(handle);
    const std::scoped_lock lock(own(device).mutex);
    for (int32_t i = 0; i < count; ++i)
      check(clSetKernelArg(kernel, i, sizeof(uint64_t), &arguments[i]), "clSetKernelArg");
    // Addresses come as numbers, so the kernel might use any of the memory.
    if (const std::vector<void*>& all = own(device).allocations; !all.empty()) {
      check(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, all.size() * sizeof(void*),
                                all.data()),
            "clSetKernelExecInfo");
    }
    const size_t group[] = {static_cast<size_t>(threads), 1, 1};
    const size_t whole[] = {grid[0] * group[0], grid[1] * group[1], grid[2] * group[2]};
    const cl_command_queue queue = queue_of(device, stream);
    check(clEnqueueNDRangeKernel(queue, kernel, 3, nullptr, whole, group, 0, nullptr, nullptr),
          "clEnqueueNDRangeKernel");
    check(clFlush(queue), "clFlush");
  });
}

// Streams and events.

RushlightError create_stream(void* device, void** stream) {
  return guarded([&] { *stream = new_queue(own(device)); });
}

RushlightError record(void* device, void* stream, void** event) {
  return guarded([&] {
    cl_event marker = nullptr;
    check(clEnqueueMarkerWithWaitList(queue_of(device, stream), 0, nullptr, &marker),
          "clEnqueueMarkerWithWaitList");
    check(clFlush(queue_of(device, stream)), "clFlush");
    *event = marker;
  });
}

RushlightError hold(void* device, void* stream, void* event) {
  return guarded([&] {
    const auto marker = static_cast<cl_event>(event);
    check(clEnqueueBarrierWithWaitList(queue_of(device, stream), 1, &marker, nullptr),
          "clEnqueueBarrierWithWaitList");
  });
}

RushlightError query(void* /*device*/, void* event, int32_t wait, int32_t* happened) {
  return guarded([&] {
    const auto marker = static_cast<cl_event>(event);
    if (wait != 0) check(clWaitForEvents(1, &marker), "clWaitForEvents");
    cl_int state = CL_QUEUED;
    check(clGetEventInfo(marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, nullptr),
          "clGetEventInfo");
    if (state < 0) check(state, "the work before the event");
    *happened = state == CL_COMPLETE;
  });
}

int64_t nanoseconds_at(void* event) {
  cl_ulong time = 0;
  check(clGetEventProfilingInfo(static_cast<cl_event>(event), CL_PROFILING_COMMAND_END,
                                sizeof(time), &time, nullptr),
        "clGetEventProfilingInfo");
  return static_cast<int64_t>(time);
}

RushlightError elapsed(void* /*device*/, void* start, void* end, double* milliseconds) {
  return guarded([&] {
    *milliseconds = static_cast<double>(nanoseconds_at(end) - nanoseconds_at(start)) / 1e6;
  });
}

void release_event(void* /*device*/, void* event) { clReleaseEvent(static_cast<cl_event>(event)); }

}  // namespace
}  // namespace opencl

const RushlightBackend* rushlight_backend() {
  static constexpr RushlightBackend kBackend{
      .version = RUSHLIGHT_BACKEND_VERSION,
      .dlpack_type = 12,  // kDLExtDev. With kDLOpenCL, a tensor's data would be a cl_mem.
      .count = opencl::count,
      .open = opencl::open,
      .allocate = opencl::allocate,
      .release = opencl::release,
      .copy = opencl::copy,
      .synchronize = opencl::synchronize,
      .compile = opencl::compile,
      .load = opencl::load,
      .launch = opencl::launch,
      .create_stream = opencl::create_stream,
      .record = opencl::record,
      .hold = opencl::hold,
      .query = opencl::query,
      .elapsed = opencl::elapsed,
      .release_event = opencl::release_event,
  };
  return &kBackend;
}
