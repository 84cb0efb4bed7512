# What find_package(rushlight) reads. It gives the targets rushlight::rushlight and, for a
# plug-in, rushlight::backend.
include("${CMAKE_CURRENT_LIST_DIR}/rushlightTargets.cmake")
