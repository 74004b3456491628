find_package(Python 3.12 REQUIRED
  COMPONENTS Interpreter Development.Module Development.SABIModule NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind REQUIRED CONFIG)
find_package(dlpack REQUIRED CONFIG)

# The build tree's python/ folder is importable as it is.
set(package ${CMAKE_CURRENT_BINARY_DIR}/treadle)
foreach(file __init__.py __main__.py _core.pyi _errors.py py.typed)
  configure_file(treadle/${file} ${package}/${file} COPYONLY)
endforeach()

nanobind_add_module(treadle_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  src/dlpack.cpp src/module.cpp src/numpy.cpp src/session.cpp)
set_target_properties(treadle_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_RPATH "$ORIGIN;$ORIGIN/lib" BUILD_RPATH_USE_ORIGIN ON)
target_include_directories(treadle_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(treadle_python SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(treadle_python PRIVATE treadle dlpack::dlpack)
treadle_self_contained(treadle_python python/exports.map)
