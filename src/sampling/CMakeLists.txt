linocut_layer(linocut_sampling)
target_link_libraries(linocut_sampling PUBLIC linocut_models)
# The first two let the loops vectorize. The third gives a seed the same bits with and without FMA.
set_source_files_properties(noise.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;-ffp-contract=off")
