add_library(linocut_report STATIC markup.cpp page.cpp plot.cpp)
target_link_libraries(linocut_report PUBLIC linocut_image)
