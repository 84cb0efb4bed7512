// How long work gets on with the interpreter: its lock, its signals and its exit.

#include <unistd.h>
#include <unwind.h>

#include "rushlight/base/blocking.h"
#include "rushlight/base/interrupt.h"
#include "rushlight/python/bind.h"
#include "rushlight/runtime/compiling.h"
#include "rushlight/tensor/running_op.h"

namespace rushlight::python {
namespace {

void* give_up_gil() {
  // Once the interpreter is gone, PyGILState_Check says yes to every thread.
  if (Py_IsInitialized() == 0 || PyGILState_Check() == 0) return nullptr;
  RunningOp::suspend();
  return PyEval_SaveThread();
}

/// `noexcept` gives this frame a personality, so that a daemon thread is parked here.
void take_back_gil(void* state) noexcept {
  PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  RunningOp::resume();
}

void run_signal_handlers() {
  // Only the main thread has handlers, and neither one nor its exception may meet half a write.
  if (gettid() != getpid() || Py_IsInitialized() == 0 || RunningOp::is_overwriting()) return;
  const Gil gil;
  RunningOp::suspend();
  const int status = [] {
    const RunningOp apart({}, {});
    return PyErr_CheckSignals();
  }();
  RunningOp::resume();
  checked(status);
}

void install(PyObject* module) {
  set_blocking_hooks({give_up_gil, take_back_gil});
  set_interrupt_hook(run_signal_handlers);
  Py_AtExit(runtime::stop_compiling);
  // For an op that is written in Python, so that a check that fails later on a GPU names it.
  add_functions(module, {function("run_as", "", [](std::string_view name, PyObject* body) {
                  const RunningOp running(name, {});
                  return Object::borrow(body)();
                })});
}

const Part kInterpreter{Part::kTypes, install};

}  // namespace
}  // namespace rushlight::python

// During shutdown Python ends a daemon thread by unwinding it, from any call that takes its lock
// back. Our destructors would then touch objects without that lock. So the extension is linked with
// this wrapper around the routine that the unwinder asks about each frame, and the thread is parked
// as soon as the unwinder reaches one of ours.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap looks for these names.
extern "C" {

_Unwind_Reason_Code __real___gxx_personality_v0(int, _Unwind_Action, uint64_t, _Unwind_Exception*,
                                                _Unwind_Context*);

_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions, uint64_t kind,
                                                _Unwind_Exception* exception,
                                                _Unwind_Context* context) {
  while ((actions & _UA_FORCE_UNWIND) != 0 && Py_IsInitialized() == 0) pause();
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
}
// NOLINTEND(bugprone-reserved-identifier)
