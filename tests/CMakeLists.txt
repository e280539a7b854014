find_package(GTest REQUIRED)

# Programs through which the Python tests reach one layer, to hold it to its oracle.
function(linocut_test_tool name)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/tools/${name}.cpp)
  add_executable(linocut_test_${name} tools/${name}.cpp)
  target_link_libraries(linocut_test_${name} PRIVATE ${ARGN})
  endif()
endfunction()
linocut_test_tool(hub linocut_hub)
linocut_test_tool(tokenize linocut_tokenizer)
linocut_test_tool(noise linocut_sampling)
