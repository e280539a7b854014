add_executable(linocut_probe main.cpp)
target_link_libraries(linocut_probe PRIVATE linocut_internals)
set_target_properties(linocut_probe PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} INSTALL_RPATH $ORIGIN/..)
install(TARGETS linocut_probe DESTINATION ${LINOCUT_MODULE_DIR})
