linocut_layer(linocut_ops)
target_link_libraries(linocut_ops PUBLIC linocut_core PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(linocut_ops PRIVATE LINOCUT_MODULE_DIR="${LINOCUT_MODULE_DIR}")
