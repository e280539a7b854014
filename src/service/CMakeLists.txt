file(READ page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html)

linocut_layer(linocut_service)
target_include_directories(linocut_service PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(linocut_service PUBLIC linocut_requests)
