#include "rushlight/base/error.h"

namespace rushlight {

const char* Error::what() const noexcept { return message_.c_str(); }

void throw_error(ErrorKind kind, std::string message) { throw Error(kind, std::move(message)); }

void report_bug(std::string_view what, const char* file, int line) {
  fail("internal error at {}:{}: {}. This is a bug in rushlight; please report it.", file, line,
       what);
}

}  // namespace rushlight
