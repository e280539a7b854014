add_library(linocut_requests STATIC batch.cpp options.cpp series.cpp)
target_link_libraries(linocut_requests PUBLIC linocut_engine)
