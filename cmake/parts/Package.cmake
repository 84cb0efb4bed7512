# What a C++ program needs: the libraries, their bundled files, the headers and the CMake package.
# The wheel holds them inside the Python package.
if(SKBUILD)
  set(library_folder rushlight)
  set(header_folder rushlight/include)
  set(config_folder rushlight/share/cmake/rushlight)
  set(component COMPONENT wheel)
else()
  include(GNUInstallDirs)
  # A folder of our own, so that the bundled SLEEF and Gloo never replace the system's.
  set(library_folder ${CMAKE_INSTALL_LIBDIR}/rushlight)
  set(header_folder ${CMAKE_INSTALL_INCLUDEDIR})
  set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rushlight)
  set(component COMPONENT cpp)
  install(FILES LICENSE THIRD_PARTY_NOTICES.md DESTINATION ${CMAKE_INSTALL_DOCDIR} ${component})
endif()

# Ops are objects in the library. Without -fPIC, a program would be linked with copies of them.
target_compile_options(rushlight INTERFACE $<INSTALL_INTERFACE:-fPIC>)
target_compile_features(rushlight INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)

# A backend plug-in needs backend.h, and links against nothing.
add_library(backend INTERFACE)
add_library(rushlight::backend ALIAS backend)
target_include_directories(backend INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)

set(beside_library DESTINATION ${library_folder} ${component})
install(TARGETS rushlight backend EXPORT rushlight LIBRARY ${beside_library}
        INCLUDES DESTINATION ${header_folder})
install(TARGETS rushlight_llvm rushlight_gloo rushlight_gloo_absent LIBRARY ${beside_library})
install(FILES ${RUSHLIGHT_BUNDLED_FILES} ${beside_library})
if(RUSHLIGHT_LIBDEVICE_LICENSE)
  install(FILES ${RUSHLIGHT_LIBDEVICE_LICENSE} RENAME libdevice.LICENSE.txt ${beside_library})
endif()

configure_file(cmake/InstallHeaders.cmake.in InstallHeaders.cmake @ONLY)
install(SCRIPT ${PROJECT_BINARY_DIR}/InstallHeaders.cmake ${component})

include(CMakePackageConfigHelpers)
write_basic_package_version_file(rushlightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/rushlightConfigVersion.cmake
        DESTINATION ${config_folder} ${component})
install(EXPORT rushlight NAMESPACE rushlight:: FILE rushlightTargets.cmake
        DESTINATION ${config_folder} ${component})
install(FILES cmake/rushlightConfig.cmake DESTINATION ${config_folder} ${component})

# This puts the example in clang-tidy's database. tests/wheel builds it as a user does.
if(RUSHLIGHT_TESTS)
  add_executable(example_train EXCLUDE_FROM_ALL examples/cpp/train.cpp)
  target_link_libraries(example_train PRIVATE rushlight)
endif()
