find_package(CLI11 2.1 REQUIRED)

add_executable(linocut commands.cpp generate.cpp main.cpp report.cpp terminal.cpp)
target_link_libraries(linocut PRIVATE linocut_engine CLI11::CLI11)
install(TARGETS linocut)
