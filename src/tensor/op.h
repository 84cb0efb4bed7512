#pragma once

#include <utility>

#include "rushlight/tensor/handles.h"
#include "rushlight/tensor/operator.h"

namespace rushlight {

template <class Signature>
class Op;

namespace detail {

/// Lets an op be called with just the given parameters; the rest take the schema's defaults.
template <class Self, class Result, class... Given>
struct Caller {
  Result operator()(Given... arguments) const {
    return static_cast<const Self*>(this)->call({Box(arguments)...}).template as<Result>();
  }
  /// Overwrites the first argument with the result.
  void in_place(Given... arguments) const {
    static_cast<const Self*>(this)->call_in_place({Box(arguments)...});
  }
};

/// A Caller for each leading part of the parameters.
template <class Self, class Result, class Given, class... Rest>
struct Callers;

template <class Self, class Result, class... Given>
struct Callers<Self, Result, void(Given...)> : Caller<Self, Result, Given...> {};

template <class Self, class Result, class... Given, class Next, class... Rest>
struct Callers<Self, Result, void(Given...), Next, Rest...>
    : Caller<Self, Result, Given...>, Callers<Self, Result, void(Given..., Next), Rest...> {
  using Caller<Self, Result, Given...>::operator();
  using Caller<Self, Result, Given...>::in_place;
  using Callers<Self, Result, void(Given..., Next), Rest...>::operator();
  using Callers<Self, Result, void(Given..., Next), Rest...>::in_place;
};

}  // namespace detail

/// An op with a typed entry. The result is a Tensor, Tensors, Scalar or bool; ParameterType lists
/// the types of parameters.
template <class Result, class First, class... Rest>
class Op<Result(First, Rest...)> final
    : public Operator,
      public detail::Callers<Op<Result(First, Rest...)>, Result, void(First), Rest...> {
 public:
  /// An op is either `composed`, or has a `kernel` or an `in_place` kernel or both.
  struct Definition {
    /// Calls other ops, through which gradients flow. It must not launch a kernel.
    Result (*composed)(First, Rest...) = nullptr;
    /// Runs with grad mode off. It returns new tensors unless the schema says that it is a view.
    Result (*kernel)(First, Rest...) = nullptr;
    /// Overwrites its first argument. Without a `kernel`, the functional form runs it on a clone.
    void (*in_place)(First, Rest...) = nullptr;
    /// Without one, a backward pass through a kernel raises NotImplementedError.
    void (*derivative)(autograd::Recorder&, First, Rest...) = nullptr;
    /// Whether float results are constants, as those of `zeros_like` are.
    bool constant = false;
    Forms forms = kUsual;
  };

  Op(std::string_view schema, const Definition& definition)
      : Operator(schema, definition.forms, differentiation_of(definition)),
        definition_(definition) {
    invariant(arity() == 1 + sizeof...(Rest), schema);
  }

  void derive(autograd::Recorder& recorder, const Box* arguments) const override {
    if (definition_.derivative != nullptr) {
      unbox(definition_.derivative, arguments[0], arguments, kRest, recorder);
    }
  }

 private:
  static constexpr std::index_sequence_for<Rest...> kRest{};
  static constexpr bool kCanBeInPlace =
      std::is_same_v<Result, Tensor> && std::is_same_v<First, const Tensor&>;

  static Differentiation differentiation_of(const Definition& definition) {
    if (definition.constant) return Differentiation::Constant;
    return definition.composed != nullptr ? Differentiation::Composed : Differentiation::Derivative;
  }

  template <class Function, size_t... I, class... Leading>
  static auto unbox(Function function, const Box& first, [[maybe_unused]] const Box* arguments,
                    std::index_sequence<I...>, Leading&... leading) {
    return function(leading..., first.as<First>(), arguments[I + 1].template as<Rest>()...);
  }

  Results run(const Box* arguments) const override {
    const auto body = definition_.composed != nullptr ? definition_.composed : definition_.kernel;
    if constexpr (kCanBeInPlace) {
      if (body == nullptr) {
        Tensor copy = handles::clone(arguments[0].tensor());
        unbox(definition_.in_place, copy, arguments, kRest);
        return copy;
      }
    }
    return Results(unbox(body, arguments[0], arguments, kRest));
  }

  void run_in_place(const Box* arguments) const override {
    if constexpr (kCanBeInPlace) {
      if (definition_.in_place != nullptr) {
        arguments[0].tensor().begin_write(name());
        unbox(definition_.in_place, arguments[0], arguments, kRest);
        return;
      }
    }
    Operator::run_in_place(arguments);
  }

  Definition definition_;
};

}  // namespace rushlight
