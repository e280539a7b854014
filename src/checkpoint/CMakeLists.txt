add_library(linocut_checkpoint STATIC
  binding.cpp config.cpp format.cpp loader.cpp location.cpp model_files.cpp safetensors.cpp
  stored.cpp streaming.cpp synthetic.cpp weight_list.cpp)
target_link_libraries(linocut_checkpoint PUBLIC linocut_hub linocut_ops)
