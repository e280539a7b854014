cmake_minimum_required(VERSION 4.4)
project(draw LANGUAGES CXX)

find_package(linocut 0.1 REQUIRED)
add_executable(draw draw.cpp)
target_link_libraries(draw PRIVATE linocut::linocut)
