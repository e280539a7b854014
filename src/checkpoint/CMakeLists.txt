pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)

linocut_layer(linocut_checkpoint)
target_compile_definitions(linocut_checkpoint PRIVATE LINOCUT_DEMO_DIR="${LINOCUT_DEMO_DIR}")
target_link_libraries(linocut_checkpoint
  PUBLIC linocut_hub linocut_ops PRIVATE PkgConfig::xxhash PkgConfig::yaml)

# Some builds of xxHash can pick the processor's widest vectors.
include(CheckLibraryExists)
check_library_exists(xxhash XXH3_64bits_withSeed_dispatch "" LINOCUT_XXH_DISPATCH)
if(LINOCUT_XXH_DISPATCH)
  target_compile_definitions(linocut_checkpoint PRIVATE LINOCUT_XXH_DISPATCH)
endif()
