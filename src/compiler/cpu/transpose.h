#pragma once

#include "rushlight/compiler/cpu/view.h"

namespace rushlight::compiler::cpu {

/// The side of the squares in which `transpose` moves such elements.
int64_t square_side(const Code& code, Element element);

/// Whether `view` is better transposed than gathered when vectors run along `axis`.
bool wants_transposing(const View& view, int64_t axis);

/// Copies the first `extents` of `from` to the scratch buffer `to`, converting to its type and
/// turning squares in registers. The two are contiguous along different axes, and `to` has room
/// for whole squares.
void transpose(Code& code, const View& to, const View& from, const Indices& extents);

}  // namespace rushlight::compiler::cpu
