# libtreadle.so, the one library that users link. It carries its own libstdc++ and protobuf, and
# exports only Treadle's API.
add_library(treadle SHARED $<TARGET_OBJECTS:treadle_api> $<TARGET_OBJECTS:treadle_offload>
  $<TARGET_OBJECTS:treadle_array> $<TARGET_OBJECTS:treadle_numpy>)
add_library(treadle::treadle ALIAS treadle)
target_compile_features(treadle PUBLIC cxx_std_20)
target_include_directories(treadle PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

set_source_files_properties(src/api/library.cpp PROPERTIES
  COMPILE_DEFINITIONS TREADLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(treadle PRIVATE treadle_numpy)
add_dependencies(treadle treadle_cpu treadle_cuda treadle_webgpu treadle_oneapi)
treadle_self_contained(treadle cmake/exports.map)
target_link_options(treadle PRIVATE LINKER:--no-undefined)
