# wgpu-native opens the system's Vulkan loader at run time.
find_path(WGPU_HEADERS wgpu.h REQUIRED)
find_library(WGPU_LIBRARY wgpu_native REQUIRED)
add_library(wgpu_native SHARED IMPORTED GLOBAL)
set_target_properties(wgpu_native PROPERTIES IMPORTED_LOCATION ${WGPU_LIBRARY}
  IMPORTED_NO_SONAME ON INTERFACE_INCLUDE_DIRECTORIES ${WGPU_HEADERS})

add_library(treadle_webgpu MODULE
  describe.cpp device.cpp gpu.cpp kernel.cpp launch.cpp panic.cpp queue.cpp recording.cpp)
# Its one function must stay in one piece.
set_source_files_properties(panic.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(treadle_webgpu PRIVATE ..)
target_link_libraries(treadle_webgpu PRIVATE treadle_codegen wgpu_native)
treadle_self_contained(treadle_webgpu backends/exports.map)
