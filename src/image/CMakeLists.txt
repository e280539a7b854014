find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
pkg_check_modules(spng REQUIRED IMPORTED_TARGET spng)

add_library(linocut_image STATIC
  base64.cpp features.cpp lpips.cpp lpips_weights.cpp metrics.cpp png_reader.cpp png_writer.cpp)
target_link_libraries(linocut_image PUBLIC linocut_core
  PRIVATE linocut_checkpoint linocut_hub OpenSSL::Crypto PkgConfig::spng ZLIB::ZLIB)
