cmake_minimum_required(VERSION 3.25)
project(linocut VERSION 0.1.0 LANGUAGES C CXX)

include(GNUInstallDirs)
option(LINOCUT_CUDA "Build the CUDA back end, if its toolkit is installed" ON)
option(LINOCUT_CPU "Build the CPU back end" ON)
option(LINOCUT_TESTS "Build the tests" OFF)
option(LINOCUT_FUZZ "Build the fuzzers, with the flags of the fuzz preset" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
# GCC 12 sees overlaps in std::string that are not there.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>")

# The build tree has the installed layout, so both find the back ends and the demo by one path.
set(LINOCUT_MODULE_DIR ${CMAKE_INSTALL_LIBDIR}/linocut)
set(LINOCUT_DEMO_DIR ${CMAKE_INSTALL_DATADIR}/linocut/demo)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${LINOCUT_MODULE_DIR})

find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Each layer is a library that links only the layers below it.
foreach(layer core ops hub checkpoint tokenizer models sampling image report engine)
  add_subdirectory(src/${layer})
endforeach()
add_subdirectory(apps/cli)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_DATADIR}/linocut)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/demo/model ${PROJECT_BINARY_DIR}/${LINOCUT_DEMO_DIR} SYMBOLIC)
install(DIRECTORY demo/model/ DESTINATION ${LINOCUT_DEMO_DIR})

# Back ends are modules, so the program starts where their libraries or drivers are missing.
if(LINOCUT_CPU)
  add_subdirectory(src/backends/cpu)
endif()
if(LINOCUT_CUDA)
  # 12.5 brought cudaGetDriverEntryPointByVersion.
  find_package(CUDAToolkit 12.5 QUIET)
endif()
if(LINOCUT_CUDA AND CUDAToolkit_FOUND)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
  enable_language(CUDA)
  # Debian 12's CMake does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  add_subdirectory(src/backends/cuda)
elseif(LINOCUT_CUDA)
  message(NOTICE "No CUDA toolkit of version 12.5 or later was found, so linocut will use the CPU.")
endif()

if(LINOCUT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(LINOCUT_TESTS OR LINOCUT_FUZZ)
  add_subdirectory(fuzz)
endif()
