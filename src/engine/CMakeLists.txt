add_library(linocut_engine STATIC
  activations.cpp adapters.cpp benchmark.cpp device.cpp engine.cpp identity.cpp inspect.cpp job.cpp
  layer_trial.cpp
  open_model.cpp pipeline.cpp placement.cpp probe.cpp prompt_cache.cpp prompts.cpp quantize.cpp recipes.cpp render.cpp verify.cpp weights.cpp)
target_link_libraries(linocut_engine PUBLIC linocut_image linocut_sampling linocut_tokenizer)
