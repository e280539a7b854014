pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)

add_library(linocut_checkpoint STATIC
  binding.cpp checkpoint.cpp checkpoint_writer.cpp checksums.cpp config.cpp encoded.cpp foreign_receipt.cpp weight_files.cpp
  containers/gguf.cpp containers/pickle.cpp containers/strided.cpp containers/torch_archive.cpp
  containers/torch_names.cpp containers/zip.cpp dialects/torchao.cpp dialects/unsloth.cpp
  dialects/comfy.cpp dialects/modelopt.cpp dialects/w8a8.cpp
  comfy_writer.cpp loader.cpp location.cpp lora.cpp names.cpp shapes.cpp
  model_files.cpp receipt.cpp safetensors.cpp stored.cpp streaming.cpp synthetic.cpp weight_list.cpp)
target_compile_definitions(linocut_checkpoint PRIVATE LINOCUT_DEMO_DIR="${LINOCUT_DEMO_DIR}")
target_link_libraries(linocut_checkpoint
  PUBLIC linocut_hub linocut_ops PRIVATE PkgConfig::xxhash)

# Some builds of xxHash can pick the processor's widest vectors.
include(CheckLibraryExists)
check_library_exists(xxhash XXH3_64bits_withSeed_dispatch "" LINOCUT_XXH_DISPATCH)
if(LINOCUT_XXH_DISPATCH)
  target_compile_definitions(linocut_checkpoint PRIVATE LINOCUT_XXH_DISPATCH)
endif()
