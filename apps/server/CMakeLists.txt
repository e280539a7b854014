pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

add_library(linocut_server STATIC)
linocut_sources(linocut_server *.cpp)
target_include_directories(linocut_server PUBLIC ${PROJECT_SOURCE_DIR}/apps)
target_link_libraries(linocut_server PUBLIC linocut_internals PRIVATE PkgConfig::microhttpd)
