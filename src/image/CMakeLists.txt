find_package(ZLIB REQUIRED)
pkg_check_modules(spng REQUIRED IMPORTED_TARGET spng)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)

add_library(linocut_image STATIC
  features.cpp lpips.cpp lpips_weights.cpp metrics.cpp png_reader.cpp png_writer.cpp torch_zip.cpp)
target_link_libraries(linocut_image PUBLIC linocut_core
  PRIVATE linocut_checkpoint linocut_hub PkgConfig::spng PkgConfig::zip ZLIB::ZLIB)
