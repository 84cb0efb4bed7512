# Others' files that librushlight opens from beside itself at first need. THIRD_PARTY_NOTICES.md
# has their licences.

find_library(RUSHLIGHT_SLEEF NAMES libsleef.so.3 DOC "SLEEF, for maths functions on the CPU")
if(NOT RUSHLIGHT_SLEEF)
  message(FATAL_ERROR "libsleef.so.3 is missing. On Debian or Ubuntu: apt install libsleef-dev")
endif()

# A cached path may lie in the temporary environment of an earlier `pip install`.
if(NOT EXISTS "${RUSHLIGHT_LIBDEVICE}")
  unset(RUSHLIGHT_LIBDEVICE CACHE)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                  OUTPUT_VARIABLE python_path)
  find_file(RUSHLIGHT_LIBDEVICE libdevice.10.bc PATHS ${python_path}
            PATH_SUFFIXES nvidia/cu13/nvvm/libdevice NO_DEFAULT_PATH
            DOC "NVIDIA's libdevice, for maths functions on the GPU")
endif()
if(NOT RUSHLIGHT_LIBDEVICE)
  message(FATAL_ERROR "libdevice.10.bc is missing: pip install nvidia-nvvm==13.0.88")
endif()

set(RUSHLIGHT_BUNDLED_FILES)
foreach(file ${RUSHLIGHT_SLEEF} ${RUSHLIGHT_LIBDEVICE})
  cmake_path(GET file FILENAME name)
  configure_file(${file} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${name} COPYONLY)
  list(APPEND RUSHLIGHT_BUNDLED_FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${name})
endforeach()

set(libdevice_packages ${RUSHLIGHT_LIBDEVICE}/../../../../..)
cmake_path(NORMAL_PATH libdevice_packages)
file(GLOB RUSHLIGHT_LIBDEVICE_LICENSE ${libdevice_packages}nvidia_nvvm-*/licenses/License.txt)
