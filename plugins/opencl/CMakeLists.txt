cmake_minimum_required(VERSION 3.25)
project(rushlight_opencl LANGUAGES CXX)

find_package(OpenCL REQUIRED)
if(NOT TARGET rushlight::backend)
  find_package(rushlight 0.1 REQUIRED)
endif()

add_library(rushlight_opencl MODULE src/backend.cpp src/source.cpp)
target_link_libraries(rushlight_opencl PRIVATE rushlight::backend OpenCL::OpenCL)
target_compile_features(rushlight_opencl PRIVATE cxx_std_20)
set_target_properties(rushlight_opencl PROPERTIES CXX_VISIBILITY_PRESET hidden)

# Kernels that another version of the translator made must not come from the cache.
file(SHA1 ${CMAKE_CURRENT_SOURCE_DIR}/src/source.cpp translator)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/source.cpp)
set_property(SOURCE src/backend.cpp PROPERTY COMPILE_DEFINITIONS TRANSLATOR_HASH="${translator}")

install(TARGETS rushlight_opencl LIBRARY DESTINATION rushlight_opencl)
