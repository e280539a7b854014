find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The package's folder is the installed tree's prefix.
set(package ${CMAKE_CURRENT_BINARY_DIR}/linocut)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS listener.cpp native.cpp)
target_link_libraries(_native PRIVATE linocut_internals)
set_target_properties(_native PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION .)
else()
  set(hints ${CMAKE_CURRENT_SOURCE_DIR}/linocut/_fields.py)
  add_custom_command(TARGET _native POST_BUILD WORKING_DIRECTORY ${package} VERBATIM
    COMMAND ${Python_EXECUTABLE} -c "import _native; open('../hints', 'w').write(_native.hints())"
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ../hints ${hints})
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS linocut/*.py linocut/*.pyi linocut/py.typed)
  foreach(path ${sources} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    cmake_path(GET path FILENAME name)
    file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
