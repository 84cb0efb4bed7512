#include "rushlight/compiler/llvm/compile.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <memory>

#include "rushlight/base/error.h"
#include "rushlight/compiler/llvm/library/interface.h"

namespace rushlight::compiler::llvm {
namespace {

using Entry = decltype(&rushlight_llvm_compile);

constexpr size_t kLibraryBytes = 64 << 20;
constexpr size_t kLeastWorkingBytes = 8 << 20;
constexpr size_t kWorkingBytesPerLetter = 64;

std::string find_library_folder() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&find_library_folder), &self) == 0) return "";
  const std::unique_ptr<char, decltype(&free)> absolute(realpath(self.dli_fname, nullptr), free);
  const std::string path = absolute ? absolute.get() : self.dli_fname;
  return path.substr(0, path.rfind('/') + 1);
}

// Found at load time, before the process can change its working directory.
const std::string* const kLibraryFolder = new std::string(find_library_folder());

/// LLVM is not written to recover from a failed allocation, so it starts only if it has room.
void require_room(size_t bytes) {
  void* probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (probe == MAP_FAILED) {
    fail<OutOfMemoryError>("CPU out of memory: compiling a kernel needs {} MiB", bytes >> 20);
  }
  munmap(probe, bytes);
}

Entry entry() {
  static std::atomic<Entry> loaded;
  if (loaded.load() == nullptr) {
    require_room(kLibraryBytes);
    const std::string path = library_folder() + "librushlight_llvm.so";
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* symbol = library != nullptr ? dlsym(library, "rushlight_llvm_compile") : nullptr;
    if (symbol == nullptr) fail<OSError>("cannot load rushlight's compiler: {}", dlerror());
    loaded = reinterpret_cast<Entry>(symbol);
  }
  return loaded;
}

}  // namespace

std::string library_folder() { return *kLibraryFolder; }

std::string compile(const std::string& text, const Target& target, Output output) {
  const RushlightLlvmJob job{.text = text.c_str(),
                             .triple = target.triple.c_str(),
                             .processor = target.processor.c_str(),
                             .features = target.features.c_str(),
                             .passes = target.passes.c_str(),
                             .bitcode_path = target.bitcode_path.c_str(),
                             .output = static_cast<int>(output),
                             .effort = target.effort};
  std::string result;
  const auto sink = [](void* context, const char* bytes, size_t size) {
    static_cast<std::string*>(context)->assign(bytes, size);
  };
  const Entry run = entry();
  require_room(kLeastWorkingBytes + kWorkingBytesPerLetter * text.size());
  if (!run(&job, sink, &result)) {
    if (result == kRushlightLlvmOutOfMemory) {
      fail<OutOfMemoryError>("CPU out of memory while compiling a kernel");
    }
    fail("LLVM could not compile a kernel for {}: {}", target.processor, result);
  }
  return result;
}

}  // namespace rushlight::compiler::llvm
