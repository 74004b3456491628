# libtreadle.so, the one library that users link. It carries its own libstdc++ and protobuf, and
# exports only Treadle's API.
add_library(treadle SHARED $<TARGET_OBJECTS:treadle_api> $<TARGET_OBJECTS:treadle_offload>
  $<TARGET_OBJECTS:treadle_array> $<TARGET_OBJECTS:treadle_numpy> $<TARGET_OBJECTS:treadle_llm>
  $<TARGET_OBJECTS:treadle_training> $<TARGET_OBJECTS:treadle_report>)
add_library(treadle::treadle ALIAS treadle)
target_compile_features(treadle PUBLIC cxx_std_20)
target_include_directories(treadle PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

set_source_files_properties(src/api/library.cpp src/tuning/tuning.cpp PROPERTIES
  COMPILE_DEFINITIONS TREADLE_VERSION="${PROJECT_VERSION}")
# Two builds of one version may differ in these, and then cannot read each other's stored programs.
foreach(file include/treadle/dtype.h src/base/function.h src/base/guards.h src/kernel/encoding.h
    src/kernel/encoding.cpp src/kernel/ir.h src/kernel/program.h)
  file(READ ${file} content)
  string(MD5 encoding "${encoding}${content}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
set_source_files_properties(src/api/stored_program.cpp PROPERTIES
  COMPILE_DEFINITIONS TREADLE_ENCODING="${encoding}")
target_link_libraries(treadle PRIVATE treadle_numpy treadle_llm)
add_dependencies(treadle treadle_cpu treadle_cuda treadle_webgpu treadle_oneapi)
treadle_self_contained(treadle cmake/exports.map)
# The cache of programs tells builds apart by their ids.
target_link_options(treadle PRIVATE LINKER:--no-undefined,--build-id)
