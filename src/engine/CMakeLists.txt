add_library(linocut_engine STATIC
  benchmark.cpp engine.cpp inspect.cpp open_model.cpp pipeline.cpp quantize.cpp render.cpp)
target_compile_definitions(linocut_engine PUBLIC LINOCUT_VERSION="${PROJECT_VERSION}")
target_link_libraries(linocut_engine PUBLIC linocut_image linocut_sampling linocut_tokenizer)
