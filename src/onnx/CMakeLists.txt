# Models are decoded by upb, protobuf's small C library. It links statically, keeps no global
# registry that could clash with another copy in the process, and can leave weights in the file.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter)
find_program(PROTOC protoc REQUIRED)
find_library(UPB_LIBRARY libupb.a REQUIRED)
find_library(UTF8_RANGE_LIBRARY libutf8_range.a REQUIRED)
find_path(UPB_INCLUDE_DIR upb/generated_code_support.h REQUIRED)
find_path(ONNX_PROTO_DIR onnx.proto HINTS ${Python_SITELIB}/onnx REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR})
cmake_path(GET PROTOC PARENT_PATH plugins)
add_custom_command(
  OUTPUT ${generated}/onnx.upb.h ${generated}/onnx.upb_minitable.h ${generated}/onnx.upb_minitable.c
  COMMAND ${PROTOC} -I${ONNX_PROTO_DIR} onnx.proto
          --plugin=${plugins}/protoc-gen-upb --upb_out=${generated}
          --plugin=${plugins}/protoc-gen-upb_minitable --upb_minitable_out=${generated}
  DEPENDS ${ONNX_PROTO_DIR}/onnx.proto)

add_library(treadle_onnx_proto STATIC ${generated}/onnx.upb_minitable.c)
target_include_directories(treadle_onnx_proto SYSTEM PUBLIC ${generated} ${UPB_INCLUDE_DIR})
target_link_libraries(treadle_onnx_proto PUBLIC ${UPB_LIBRARY} ${UTF8_RANGE_LIBRARY})
target_link_libraries(treadle_onnx PRIVATE treadle_onnx_proto)
