find_package(CLI11 2.1 REQUIRED)

add_executable(linocut)
linocut_sources(linocut *.cpp)
linocut_cold(linocut)
target_link_libraries(linocut PRIVATE linocut_server CLI11::CLI11)
file(RELATIVE_PATH bindir_to_libdir /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_target_properties(linocut PROPERTIES INSTALL_RPATH $ORIGIN/${bindir_to_libdir})
install(TARGETS linocut)
