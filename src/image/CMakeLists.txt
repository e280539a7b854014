find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
pkg_check_modules(spng REQUIRED IMPORTED_TARGET spng)

linocut_layer(linocut_image)
target_link_libraries(linocut_image PUBLIC linocut_core
  PRIVATE linocut_checkpoint linocut_hub OpenSSL::Crypto PkgConfig::spng ZLIB::ZLIB)
