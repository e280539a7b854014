find_package(CLI11 2.1 REQUIRED)

add_executable(linocut
  commands.cpp compare.cpp generate.cpp main.cpp options.cpp report.cpp terminal.cpp verify.cpp)
target_link_libraries(linocut PRIVATE linocut_engine linocut_report CLI11::CLI11)
install(TARGETS linocut)
