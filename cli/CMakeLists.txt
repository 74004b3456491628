find_package(CLI11 REQUIRED CONFIG)
find_package(miniz REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED CONFIG)

add_executable(treadle_cli arrays.cpp commands.cpp feeds.cpp main.cpp text.cpp)
add_executable(treadle::cli ALIAS treadle_cli)
set_target_properties(treadle_cli PROPERTIES
  OUTPUT_NAME treadle EXPORT_NAME cli BUILD_RPATH_USE_ORIGIN ON)
target_link_libraries(treadle_cli PRIVATE
  treadle treadle_onnx CLI11::CLI11 miniz::miniz nlohmann_json::nlohmann_json)
target_link_options(treadle_cli PRIVATE -static-libstdc++ LINKER:--gc-sections,--as-needed)
# miniz comes only as a shared library, so it travels beside Treadle's.
add_custom_command(TARGET treadle_cli POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy_if_different
  $<TARGET_SONAME_FILE:miniz::miniz> ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
