pkg_check_modules(deflate REQUIRED IMPORTED_TARGET libdeflate)

add_library(linocut_image STATIC png.cpp)
target_link_libraries(linocut_image PUBLIC linocut_core PRIVATE PkgConfig::deflate)
