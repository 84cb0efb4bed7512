#include "rushlight/runtime/kernel_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>

#include "rushlight/base/build_id.h"
#include "rushlight/base/environment.h"
#include "rushlight/base/stack.h"
#include "rushlight/ir/printer.h"
#include "rushlight/runtime/allocator.h"
#include "rushlight/runtime/compiling.h"
#include "rushlight/runtime/file.h"

// An entry is the file "<key>.kernel", which holds the binary and then its checksum. While it is
// being written it is "<key>.kernel.<six letters>".

namespace rushlight::runtime {
namespace {

using Hash = XXH128_hash_t;

constexpr std::string_view kSuffix = ".kernel";
constexpr std::string_view kPartialSuffix = ".XXXXXX";
constexpr size_t kKeyDigits = 32;
constexpr int64_t kDefaultLimitMegabytes = 1024;
constexpr int64_t kLargestEntry = int64_t{1} << 30;

std::atomic<int64_t> compiled_count;
std::atomic<int64_t> loaded_count;
std::atomic<int64_t> compile_nanoseconds;

// Found at load time: a static local's guard could be left locked by `fork`.
const std::string& library_id = *new std::string(build_id(&compiled_count));

/// Empty on any error.
std::string read_all(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0 || status.st_size > kLargestEntry) return {};
  std::string bytes(status.st_size, '\0');
  return file.read(bytes.data(), status.st_size, 0) ? std::move(bytes) : std::string();
}

/// Seeded with the key, so that an entry under another's name is refused too.
std::string checksum(std::string_view binary, Hash key) {
  const Hash sum = XXH3_128bits_withSeed(binary.data(), binary.size(), key.low64);
  return {reinterpret_cast<const char*>(&sum), sizeof(sum)};
}

std::string entry_path(const std::string& directory, Hash key) {
  return format("{}/{:016x}{:016x}{}", directory, key.high64, key.low64, kSuffix);
}

bool is_our_file(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != kKeyDigits) return false;
  name.remove_prefix(kKeyDigits);
  if (!name.starts_with(kSuffix)) return false;
  name.remove_prefix(kSuffix.size());
  return name.empty() || (name.size() == kPartialSuffix.size() && name.front() == '.');
}

struct Entry {
  std::string path;
  int64_t bytes;
  std::pair<int64_t, int64_t> last_use;  ///< Seconds and nanoseconds.
};

std::vector<Entry> list_entries(const std::string& directory) {
  std::vector<Entry> entries;
  const auto close_listing = [](DIR* listing) { closedir(listing); };
  const std::unique_ptr<DIR, decltype(close_listing)> listing(opendir(directory.c_str()));
  if (!listing) return entries;
  while (const dirent* item = readdir(listing.get())) {
    if (!is_our_file(item->d_name)) continue;
    std::string path = directory + "/" + item->d_name;
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const std::pair<int64_t, int64_t> read{status.st_atim.tv_sec, status.st_atim.tv_nsec};
    const std::pair<int64_t, int64_t> written{status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    entries.push_back({std::move(path), status.st_size, std::max(read, written)});
  }
  return entries;
}

CacheUsage usage_of(const std::vector<Entry>& entries) {
  CacheUsage usage{.entries = static_cast<int64_t>(entries.size())};
  for (const Entry& entry : entries) usage.bytes += entry.bytes;
  return usage;
}

void trim(const std::string& directory, int64_t limit) {
  std::vector<Entry> entries = list_entries(directory);
  int64_t bytes = usage_of(entries).bytes;
  if (bytes <= limit) return;
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.last_use < b.last_use; });
  for (const Entry& entry : entries) {
    if (bytes <= limit / 4 * 3) break;
    unlink(entry.path.c_str());
    bytes -= entry.bytes;
  }
}

/// Listing a large cache takes longer than compiling a kernel. So the key draws lots, such that the
/// size is checked about once for each 64th of the limit that is written, by whichever process.
bool should_trim(Hash key, size_t written, int64_t limit) {
  return key.high64 % static_cast<uint64_t>(limit) < 64 * written;
}

/// Private to the user, because entries are code that gets run.
void make_directories(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

std::optional<std::string> read_entry(const std::string& directory, Hash key) {
  const File file(open(entry_path(directory, key).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string bytes = read_all(file);
  if (bytes.size() < sizeof(Hash)) return std::nullopt;
  const size_t size = bytes.size() - sizeof(Hash);
  if (!bytes.ends_with(checksum({bytes.data(), size}, key))) return std::nullopt;
  bytes.resize(size);
  return bytes;
}

void write_entry(const std::string& directory, Hash key, const std::string& binary) {
  const int64_t limit = cache_limit();
  if (limit == 0) return;
  make_directories(directory);
  const std::string path = entry_path(directory, key);
  std::string partial = path + std::string(kPartialSuffix);
  const File file(mkostemp(partial.data(), O_CLOEXEC));
  if (!file.is_open()) return;
  // Readable by all, so that a cache made in an image serves whoever may enter its directory.
  chmod(partial.c_str(), S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
  const std::string entry = binary + checksum(binary, key);
  if (!file.write(entry.data(), std::ssize(entry), 0) ||
      rename(partial.c_str(), path.c_str()) != 0) {
    unlink(partial.c_str());
  }
  if (should_trim(key, entry.size(), limit)) trim(directory, limit);
}

Hash key_of_note(std::string_view key) {
  const std::string text = format("{} note {}", library_id, key);
  return XXH3_128bits(text.data(), text.size());
}

/// Empty without a build id, since entries of different builds could not be told apart.
std::string usable_directory() { return library_id.empty() ? "" : cache_directory(); }

/// From the cache, or else from the folder of exported kernels, which is never written.
std::optional<std::string> find_entry(Hash key) {
  if (library_id.empty()) return std::nullopt;
  for (const std::string& directory :
       {cache_directory(), environment("RUSHLIGHT_EXPORTED_KERNELS").value_or("")}) {
    if (directory.empty()) continue;
    if (std::optional<std::string> bytes = read_entry(directory, key)) return bytes;
  }
  return std::nullopt;
}

Hash key_of(const ir::Function& function, std::string_view target) {
  const std::string text =
      format("{} {} {}\n", library_id, target.size(), target) + ir::print(function);
  return XXH3_128bits(text.data(), text.size());
}

std::string compile_making_room(const ir::Function& function, FunctionRef<std::string()> compile) {
  // Passes recurse along chains of values.
  const size_t stack = (size_t{1} << 20) + 1024 * function.types.size();
  const auto attempt = [&] {
    const Compiling compiling;
    std::string binary;
    with_stack(stack, [&] { binary = compile(); });
    return binary;
  };
  try {
    return attempt();
  } catch (const Error& error) {
    if (error.kind() != OutOfMemoryError) throw;
  }
  empty_cache(kCPU);
  return attempt();
}

}  // namespace

std::string cached_binary(const ir::Function& function, std::string_view target,
                          FunctionRef<std::string()> compile) {
  if (debugging(Debug::TileIR)) debug_print(ir::print(function));
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::steady_clock::now() - start; };
  const auto report = [&](std::string_view outcome) {
    if (!debugging(Debug::Kernels)) return;
    debug_print(format("rushlight: {} for {}: {} in {:.2f} ms", function.name,
                       target.substr(0, target.find(' ')), outcome,
                       std::chrono::duration<double, std::milli>(elapsed()).count()));
  };

  const std::string directory = usable_directory();
  const Hash key = key_of(function, target);
  if (!debugging(Debug::Code)) {
    if (std::optional<std::string> binary = find_entry(key)) {
      ++loaded_count;
      report("read from the cache");
      return std::move(*binary);
    }
  }
  std::string binary = compile_making_room(function, compile);
  ++compiled_count;
  compile_nanoseconds += std::chrono::nanoseconds(elapsed()).count();
  report("compiled");
  if (!directory.empty()) write_entry(directory, key, binary);
  return binary;
}

std::optional<std::string> saved_note(std::string_view key) { return find_entry(key_of_note(key)); }

void save_note(std::string_view key, const std::string& note) {
  const std::string directory = usable_directory();
  if (!directory.empty()) write_entry(directory, key_of_note(key), note);
}

std::string cache_directory() {
  if (auto chosen = environment("RUSHLIGHT_CACHE_DIR")) return std::move(*chosen);
  if (const auto caches = environment("XDG_CACHE_HOME")) return *caches + "/rushlight";
  if (const auto home = environment("HOME")) return *home + "/.cache/rushlight";
  return {};
}

int64_t cache_limit() {
  const int64_t megabytes =
      environment_count("RUSHLIGHT_CACHE_LIMIT_MB").value_or(kDefaultLimitMegabytes);
  return std::min(megabytes, INT64_MAX >> 20) << 20;
}

CacheUsage cache_usage() { return usage_of(list_entries(cache_directory())); }

std::vector<std::string> cache_files() {
  std::vector<std::string> paths;
  for (Entry& entry : list_entries(cache_directory())) {
    if (entry.path.ends_with(kSuffix)) paths.push_back(std::move(entry.path));
  }
  return paths;
}

CacheUsage clear_cache() {
  std::vector<Entry> deleted;
  for (Entry& entry : list_entries(cache_directory())) {
    if (unlink(entry.path.c_str()) == 0) deleted.push_back(std::move(entry));
  }
  return usage_of(deleted);
}

CompileStatistics compile_statistics() {
  return {compiled_count, loaded_count, static_cast<double>(compile_nanoseconds) * 1e-9};
}

}  // namespace rushlight::runtime
