# `./dev fuzz` builds these with Clang, and only the layers that they link.
add_executable(fuzz_formats formats.cpp ../../backends/cpu/linker.cpp ../../src/api/format_tag.cpp
  ../../src/kernel/encoding.cpp ../../src/llm/checkpoint_files.cpp ../../src/llm/config.cpp)
target_include_directories(fuzz_formats PRIVATE ${PROJECT_SOURCE_DIR}/backends)
target_link_libraries(fuzz_formats PRIVATE treadle_formats ${CMAKE_DL_LIBS})

add_executable(fuzz_onnx onnx.cpp)
target_link_libraries(fuzz_onnx PRIVATE treadle_onnx)

foreach(target fuzz_formats fuzz_onnx)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
