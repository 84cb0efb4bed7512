// What `deep_ep` needs of the runtime: memory that processes share, and results that come later.

#include <algorithm>

#include "rushlight/base/blocking.h"
#include "rushlight/python/bind.h"
#include "rushlight/runtime/backend.h"
#include "rushlight/runtime/promise.h"
#include "rushlight/runtime/window.h"

namespace rushlight::python {
namespace {

using runtime::Ticket;
using PromiseObject = Instance<Ref<Shared>>;

PyTypeObject* promise_type;

Tensor bytes_of(Device device, const Ref<runtime::Window>& window) {
  const int64_t bytes = window->ticket().bytes;
  return Tensor::over(make_ref<Storage>(device, window->data(), bytes, window, false), DType::UInt8,
                      {bytes}, {1}, 0);
}

/// The memory, and its key.
Object create_window(Device device, int64_t bytes) {
  const Ref<runtime::Window> window = runtime::create_window(device, bytes);
  const Ticket::Key& key = window->ticket().key;
  return tuple_of(bytes_of(device, window), IntList(key.data(), key.size()));
}

Tensor open_window(Device device, int64_t bytes, PyObject* key) {
  Ticket ticket{bytes};
  const Items numbers(key);
  if (numbers.size() != ticket.key.size()) fail<ValueError>("that is not the key of a window");
  std::transform(numbers.begin(), numbers.end(), ticket.key.begin(),
                 [](PyObject* number) { return cast<int64_t>(number); });
  return bytes_of(device, runtime::open_window(device, ticket));
}

int64_t& counter_in(const Tensor& tensor) {
  std::byte* data = tensor.device().is_cpu() && tensor.numel() == 1 ? tensor.data() : nullptr;
  if (data == nullptr || tensor.dtype() != DType::Int64 || tensor.storage()->is_read_only() ||
      reinterpret_cast<uintptr_t>(data) % sizeof(int64_t) != 0) {
    fail<ValueError>("a counter is one int64 in the host's memory");
  }
  return *reinterpret_cast<int64_t*>(data);
}

bool await_counter(const Tensor& tensor, int64_t value, double seconds) {
  if (!(seconds >= 0 && seconds <= 1)) fail<ValueError>("cannot wait for {} s at once", seconds);
  int64_t& counter = counter_in(tensor);
  if (runtime::await_counter(counter, value, {})) return true;
  const Pin pin(tensor.storage());
  const BlockingScope blocking;
  return runtime::await_counter(counter, value,
                                std::chrono::nanoseconds(static_cast<int64_t>(seconds * 1e9)));
}

Object promise(const Tensor& tensor, PyObject* fulfil) {
  return PromiseObject::make(
      promise_type,
      runtime::promise(tensor.storage(), [callable = Object::borrow(fulfil)] { callable(); }));
}

void install(PyObject* module) {
  PyType_Slot slots[] = {slot(Py_tp_dealloc, PromiseObject::destroy), {}};
  promise_type = add_type(module, {"rushlight._C.Promise", sizeof(PromiseObject), 0,
                                   Py_TPFLAGS_DISALLOW_INSTANTIATION, slots});
  add_functions(
      module,
      {
          function("create_window", "device bytes",
                   [](Device device, int64_t bytes) {
                     return create_window(runtime::resolve(device), bytes);
                   }),
          function("open_window", "device bytes key",
                   [](Device device, int64_t bytes, PyObject* key) {
                     return open_window(runtime::resolve(device), bytes, key);
                   }),
          function("raise_counter", "counter value",
                   [](const Tensor& counter, int64_t value) {
                     runtime::raise_counter(counter_in(counter), value);
                   }),
          function("await_counter", "counter value seconds",
                   [](const Tensor& counter, int64_t value, double seconds) {
                     return await_counter(counter, value, seconds);
                   }),
          function("promise", "tensor fulfil",
                   [](const Tensor& tensor, PyObject* fulfil) { return promise(tensor, fulfil); }),
          function("break_promise", "tensor",
                   [](const Tensor& tensor) {
                     tensor.storage()->hollow = "the exchange that was to fill this tensor failed";
                   }),
      });
}

const Part kWindows{Part::kMembers, install};

}  // namespace
}  // namespace rushlight::python
