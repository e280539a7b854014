find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

linocut_layer(linocut_requests)
target_include_directories(linocut_requests SYSTEM PRIVATE ${CSV_INCLUDE_DIR})
target_link_libraries(linocut_requests PUBLIC linocut_engine PRIVATE ${CSV_LIBRARY})
