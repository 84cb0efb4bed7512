#pragma once

// Places buffers in shared memory, and barriers between the accesses that need them.

#include "rushlight/compiler/simt/emitter.h"

namespace rushlight::compiler::simt {

/// Announces that the accesses which follow, and do not conflict among themselves, touch memory.
struct Touch {
  enum class Kind : uint8_t { ReadShared, WriteShared, ReadGlobal, WriteGlobal, Atomic };

  Kind kind;
  /// A shared buffer; or the parameter that global addresses derive from, -1 if that is unknown.
  int64_t object = -1;
  /// If not 0, a read and a write with this same number never share an address between threads.
  int64_t owner = 0;

  void emit(Emitter& emitter) const;
  friend bool operator==(const Touch&, const Touch&) = default;
};

struct Buffer {
  int64_t bytes;
  int64_t alignment;
};

/// Before, each SharedBase names one of `buffers`. After, it has the buffer's place, which is
/// reused outside the span from the buffer's first Touch to its last; and each Touch has become a
/// Barrier or nothing.
void synchronize(Program& program, List<Buffer> buffers);

}  // namespace rushlight::compiler::simt
