find_package(Python 3.12 REQUIRED
  COMPONENTS Interpreter Development.Module Development.SABIModule NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind REQUIRED CONFIG)
find_package(dlpack REQUIRED CONFIG)

# The build tree's python/ folder is importable as it is.
set(package ${CMAKE_CURRENT_BINARY_DIR}/treadle)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/treadle
  treadle/*.py treadle/*.pyi treadle/py.typed)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/treadle/${file} ${package}/${file} SYMBOLIC)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(treadle_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(treadle_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_RPATH "$ORIGIN;$ORIGIN/lib" BUILD_RPATH_USE_ORIGIN ON)
target_include_directories(treadle_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(treadle_python SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(treadle_python PRIVATE treadle dlpack::dlpack)
treadle_self_contained(treadle_python python/exports.map)
