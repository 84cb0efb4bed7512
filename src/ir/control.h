#pragma once

// Loops and branches that run inside a kernel. An ordinary C++ `for` or `if` runs while the kernel
// is built, and so unrolls or specialises it.

#include "rushlight/ir/tile.h"

namespace rushlight::ir {

/// A tile that loops and branches may assign. It keeps the type and shape that it starts with.
class Var : public Tile {
 public:
  Var(const Tile& initial);
  Var(const Var& other) : Var(static_cast<const Tile&>(other)) {}
  ~Var();

  Var& operator=(const Operand& next);
  Var& operator=(const Tile& next) { return *this = Operand(next); }
  Var& operator=(const Var& next) { return *this = Operand(next); }  // NOLINT(*-self-assignment)
  Var& operator+=(const Operand& other) { return *this = *this + other; }
  Var& operator-=(const Operand& other) { return *this = *this - other; }
  Var& operator*=(const Operand& other) { return *this = *this * other; }
};

/// A For instruction, written as a C++ range-based loop. Its body must not `break` or `return`.
class Loop {
 public:
  Loop(const Operand& start, const Operand& stop, const Operand& step);

  struct Iterator {
    Loop* loop;

    Tile operator*() const { return loop->counter_; }
    void operator++() { std::exchange(loop, nullptr)->close(); }
    bool operator!=(std::nullptr_t) const { return loop != nullptr; }
  };

  Iterator begin();
  static std::nullptr_t end() { return nullptr; }

 private:
  void close();

  Values operands_;
  Tile counter_;
};

/// `for (const Tile i : steps(n, 16))` counts 0, 16, 32, ... while below n.
inline Loop steps(const Operand& stop, const Operand& step = 1) { return {0, stop, step}; }
inline Loop steps(const Operand& start, const Operand& stop, const Operand& step) {
  return {start, stop, step};
}

void when(const Tile& condition, FunctionRef<void()> then);
void when(const Tile& condition, FunctionRef<void()> then, FunctionRef<void()> otherwise);

/// `condition` must not assign a variable.
void repeat_while(FunctionRef<Tile()> condition, FunctionRef<void()> body);

}  // namespace rushlight::ir
