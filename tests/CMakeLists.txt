find_package(GTest REQUIRED)

# Programs through which the Python tests reach one layer, to hold it to its oracle.
function(linocut_test_tool name)
  add_executable(linocut_test_${name} tools/${name}.cpp)
  target_link_libraries(linocut_test_${name} PRIVATE ${ARGN})
  linocut_cold(linocut_test_${name})
endfunction()
linocut_test_tool(decode linocut_formats)
linocut_test_tool(hub linocut_hub)
linocut_test_tool(tokenize linocut_tokenizer)
linocut_test_tool(noise linocut_sampling)
linocut_test_tool(sampling linocut_sampling)
linocut_test_tool(stages linocut_internals)

add_executable(linocut_unit_tests)
linocut_sources(linocut_unit_tests ops/*.cpp unit/*.cpp)
target_link_libraries(linocut_unit_tests PRIVATE linocut_internals GTest::gtest_main)
add_test(NAME unit COMMAND linocut_unit_tests)
