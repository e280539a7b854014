add_library(linocut_core STATIC convert.cpp file.cpp json.cpp parallel.cpp)
target_include_directories(linocut_core PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(linocut_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
