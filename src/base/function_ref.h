#pragma once

#include <type_traits>
#include <utility>

namespace rushlight {

template <class Signature>
class FunctionRef;

/// A callable parameter that neither copies nor allocates. It must not outlive the call.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Callable>
    requires std::is_invocable_r_v<Result, const Callable&, Args...>
  FunctionRef(const Callable& callable)
      : callable_(reinterpret_cast<const void*>(&callable)),
        call_([](const void* target, Args... args) -> Result {
          // The cast drops `const` only for plain functions, which cannot carry it.
          auto* typed = reinterpret_cast<const Callable*>(const_cast<void*>(target));
          return (*typed)(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace rushlight
