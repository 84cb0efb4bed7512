// Functions that LLVM's archives name and that not every system has.

#include <sys/random.h>

#include <cstddef>
#include <cstdint>

extern "C" {

// glibc has this only from 2.36.
uint32_t arc4random() {
  uint32_t value = 0;
  return getrandom(&value, sizeof(value), 0) == sizeof(value) ? value : 0;
}

// zlib and zstd serve compressed sections and COFF files, which we neither read nor write.
// NOLINTBEGIN(readability-identifier-naming)
size_t compressBound() { return 0; }
size_t crc32() { return 0; }
int compress2() { return -2; }
int uncompress() { return -2; }
void* ZSTD_createCCtx() { return nullptr; }
size_t ZSTD_freeCCtx() { return 0; }
size_t ZSTD_CCtx_setParameter() { return SIZE_MAX; }
size_t ZSTD_compressBound() { return 0; }
size_t ZSTD_compress2() { return SIZE_MAX; }
size_t ZSTD_decompress() { return SIZE_MAX; }
unsigned ZSTD_isError() { return 1; }
const char* ZSTD_getErrorName() { return "zstd is not linked"; }
// NOLINTEND(readability-identifier-naming)
}
