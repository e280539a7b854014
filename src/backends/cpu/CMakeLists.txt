find_package(OpenMP REQUIRED COMPONENTS CXX)
# oneDNN's own CMake package would also ask for OpenCL's headers.
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

add_library(linocut_cpu MODULE)
linocut_sources(linocut_cpu *.cpp)
set_target_properties(linocut_cpu PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)  # they lack OpenMP
target_include_directories(linocut_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(linocut_cpu PRIVATE linocut_core OpenMP::OpenMP_CXX ${DNNL_LIBRARY})
install(TARGETS linocut_cpu LIBRARY DESTINATION ${LINOCUT_MODULE_DIR})
