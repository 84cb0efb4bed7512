#pragma once

// What is known of integers and pointers before a kernel runs, and what follows for its accesses.

#include <optional>
#include <vector>

#include "rushlight/compiler/simt/layout.h"

namespace rushlight::compiler::simt {

/// Each element is `rest` plus the known steps of the bits that its index has, where `rest` does
/// not depend on those bits. Pointers count in bytes.
struct Facts {
  std::vector<std::optional<int64_t>> steps;  ///< One for each index bit.
  int64_t multiple = 1;                       ///< A power of two that divides `rest`.
  std::optional<int64_t> constant;            ///< The bits of every element.
  Value root;                                 ///< The parameter that a pointer derives from.
  /// If set, every element is at least 0 and needs no more bits than this.
  std::optional<int> magnitude;
  /// Whether it is made of program ids, ranges and other counts, and so is negative only if it
  /// overflowed or was divided by a negative variable. Like Triton, we take the remainders and
  /// quotients of counts to rise with them.
  bool is_count = false;

  /// A power of two that divides every element.
  int64_t divisor() const;
  friend bool operator==(const Facts&, const Facts&) = default;
};

/// The facts of each value, by its id.
std::vector<Facts> find_facts(const ir::Function& function);

/// The type of the tile that a load, store or atomic moves.
const ir::Type& accessed_type(const ir::Function& function, const ir::Instruction& access);

/// How that tile lies in memory. The end of an array may cut a vector of a block access short.
Contiguity contiguity(const ir::Function& function, const std::vector<Facts>& facts,
                      const ir::Instruction& access);

}  // namespace rushlight::compiler::simt
