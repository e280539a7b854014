add_library(linocut_models STATIC
  families.cpp layers.cpp rotary.cpp text/qwen3.cpp vae/kl_decoder.cpp
  z_image/family.cpp z_image/transformer.cpp z_image/weights.cpp)
target_link_libraries(linocut_models PUBLIC linocut_checkpoint)
