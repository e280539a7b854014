linocut_layer(linocut_core)
target_include_directories(linocut_core PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(linocut_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
file(RELATIVE_PATH libdir_to_prefix /${CMAKE_INSTALL_LIBDIR} /)
set_source_files_properties(file.cpp PROPERTIES COMPILE_DEFINITIONS LINOCUT_LIBDIR_TO_PREFIX="${libdir_to_prefix}")
# A checkpoint's bytes must not depend on whether the processor has FMA.
set_source_files_properties(convert.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
