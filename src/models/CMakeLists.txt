add_library(linocut_models STATIC
  families.cpp layers.cpp products.cpp modulation.cpp rotary.cpp schedule.cpp
  text/delta_mixer.cpp text/qwen.cpp text/softmax_mixer.cpp vae/blocks.cpp vae/kl_decoder.cpp vae/strips.cpp
  mage_flow/decoder.cpp mage_flow/family.cpp mage_flow/pixel_network.cpp mage_flow/transformer.cpp
  moss_image/family.cpp moss_image/transformer.cpp
  qwen_image/decoder.cpp qwen_image/family.cpp qwen_image/transformer.cpp
  z_image/family.cpp z_image/transformer.cpp z_image/weights.cpp)
target_link_libraries(linocut_models PUBLIC linocut_checkpoint linocut_tokenizer)
