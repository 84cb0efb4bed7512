#include "rushlight/base/cores.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "rushlight/base/format.h"
#include "rushlight/base/shape.h"

namespace rushlight {
namespace {

/// Empty if it cannot be read.
std::string read_text(const std::string& path) {
  std::string text;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return text;
  char buffer[2048];
  for (ssize_t size = 0; (size = read(file, buffer, sizeof(buffer))) > 0;)
    text.append(buffer, size);
  close(file);
  return text;
}

int64_t cores_in_affinity() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return sysconf(_SC_NPROCESSORS_ONLN);
  if (!read_text("/sys/devices/system/cpu/smt/active").starts_with('1')) return CPU_COUNT(&allowed);
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string siblings =
        read_text(format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return static_cast<int64_t>(cores.size());
}

/// `text` is "quota period", where an absent quota is "max" or -1.
int64_t cores_in_quota(const std::string& text) {
  char* rest = nullptr;
  const int64_t quota = std::strtoll(text.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT64_MAX;
}

/// Each line of `groups` is "number:controllers:path". Version 2 lists no controllers.
std::string group_of(std::string_view groups, std::string_view controller) {
  while (!groups.empty()) {
    const std::string_view line = groups.substr(0, groups.find('\n'));
    groups.remove_prefix(std::min(line.size() + 1, groups.size()));
    const size_t list = line.find(':') + 1;
    const size_t path = line.find(":/", list);
    if (path == std::string_view::npos) continue;
    if (format(",{},", line.substr(list, path - list)).find(format(",{},", controller)) !=
        std::string::npos) {
      return std::string(line.substr(path + 1));
    }
  }
  return "";
}

/// A container may see its own group as the top one, so groups that are not there are passed over.
int64_t least_quota(const std::string& top, std::string group,
                    std::initializer_list<const char*> files) {
  for (int64_t cores = INT64_MAX;; group.resize(group.rfind('/'))) {
    std::string text;
    for (const char* file : files) text += read_text(format("{}{}/{}", top, group, file)) + ' ';
    cores = std::min(cores, cores_in_quota(text));
    if (group.empty()) return cores;
  }
}

}  // namespace

std::optional<int64_t> cores_in_cgroup(const std::string& root) {
  const std::string groups = read_text(root + "/proc/self/cgroup");
  const std::string top = root + "/sys/fs/cgroup";
  int64_t cores = least_quota(top, group_of(groups, ""), {"cpu.max"});
  for (const char* mount : {"/cpu", "/cpu,cpuacct", "/cpuacct,cpu"}) {
    cores = std::min(cores, least_quota(top + mount, group_of(groups, "cpu"),
                                        {"cpu.cfs_quota_us", "cpu.cfs_period_us"}));
  }
  return cores < INT64_MAX ? std::optional(cores) : std::nullopt;
}

int64_t available_cores() {
  return std::max<int64_t>(1, std::min(cores_in_affinity(), cores_in_cgroup().value_or(INT64_MAX)));
}

}  // namespace rushlight
