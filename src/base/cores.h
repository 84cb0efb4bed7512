#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rushlight {

/// The least of the physical cores that this process may run on and its cgroup's CPU quota.
int64_t available_cores();

/// The tightest CPU quota of this process's cgroup and those above it, of either version, rounded
/// up to whole cores. `root` is where /proc and /sys are found.
std::optional<int64_t> cores_in_cgroup(const std::string& root = "");

}  // namespace rushlight
