# plugins/opencl is a project of its own, which tests/wheel builds as a user does. Building it here
# too serves clang-tidy and tests/python: with build/plugins/site on the path, it counts as installed.
find_package(OpenCL QUIET)
if(SKBUILD OR NOT OpenCL_FOUND)
  return()
endif()

add_subdirectory(plugins/opencl EXCLUDE_FROM_ALL)
set(plugin_site ${PROJECT_BINARY_DIR}/plugins/site)
set_target_properties(rushlight_opencl PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${plugin_site}/rushlight_opencl)
file(MAKE_DIRECTORY ${plugin_site}/rushlight_opencl)
configure_file(plugins/opencl/rushlight_opencl/__init__.py ${plugin_site}/rushlight_opencl/ COPYONLY)
set(record ${plugin_site}/rushlight_opencl-0.dist-info)
file(WRITE ${record}/METADATA "Metadata-Version: 2.1\nName: rushlight-opencl\nVersion: 0\n")
file(WRITE ${record}/entry_points.txt "[rushlight.backends]\nopencl = rushlight_opencl:library\n")
