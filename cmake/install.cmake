# The component `native` is the tarball. The wheel holds it too, inside the package `treadle`.
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME native)

# Installs a binary with `rpath` alone. The compiler adds its own environment to every binary's
# search path, which INSTALL_RPATH would leave there.
function(install_binary target folder rpath component)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${rpath}")
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder} COMPONENT ${component})
  list(JOIN rpath ":" rpath)
  install(CODE "file(RPATH_SET NEW_RPATH \"${rpath}\"
    FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>\")"
    COMPONENT ${component})
endfunction()

get_target_property(cuda_rpath treadle_cuda INSTALL_RPATH)
install_binary(treadle lib $ORIGIN native EXPORT treadle)
install_binary(treadle_llvm lib $ORIGIN native)
install_binary(treadle_cpu lib $ORIGIN native)
install_binary(treadle_oneapi lib $ORIGIN native)
install_binary(treadle_webgpu lib $ORIGIN native)
install_binary(treadle_cuda lib "${cuda_rpath}" native)
install_binary(treadle_cli bin $ORIGIN/../lib native EXPORT treadle)
install_binary(treadle_python . $ORIGIN/lib python)

find_package(miniz REQUIRED CONFIG)
install(FILES $<TARGET_FILE:miniz::miniz> DESTINATION lib RENAME $<TARGET_SONAME_FILE_NAME:miniz::miniz>)
install(IMPORTED_RUNTIME_ARTIFACTS wgpu_native DESTINATION lib)
install(DIRECTORY include/treadle DESTINATION include)
install(FILES LICENSE NOTICE DESTINATION share/doc/treadle)

# The packages carry the licences of what NOTICE lists, from the conda packages that were linked.
function(install_licenses)
  foreach(package IN LISTS ARGN)
    file(GLOB record $ENV{CMAKE_PREFIX_PATH}/conda-meta/${package}-[0-9]*.json)
    file(READ "${record}" record)
    string(JSON folder GET "${record}" extracted_package_dir)
    install(DIRECTORY ${folder}/info/licenses/ DESTINATION share/doc/treadle/licenses/${package})
  endforeach()
  install(DIRECTORY $ENV{CMAKE_PREFIX_PATH}/share/licenses/libstdc++ DESTINATION share/doc/treadle/licenses)
endfunction()
if(SKBUILD)
  install_licenses(cli11 dlpack libprotobuf-static llvmdev miniz nanobind nlohmann_json onnx
    wgpu-native xxhash zlib zstd-static)
endif()

install(EXPORT treadle NAMESPACE treadle:: FILE treadle-targets.cmake DESTINATION lib/cmake/treadle)
write_basic_package_version_file(treadle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/embed.cmake cmake/treadle-config.cmake
  ${PROJECT_BINARY_DIR}/treadle-config-version.cmake DESTINATION lib/cmake/treadle)
