# Builds the CUDA back end, or says what it lacks.
find_package(CUDAToolkit 13 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(NOTICE "No CUDA toolkit of version 13 or later was found, so linocut will use the CPU.")
  return()
endif()

# nvcc refuses a GCC that is newer than itself, so CUDA files may need another than the rest.
function(nvcc_accepts result compiler)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${compiler} -std=c++20 -x cu -E /dev/null
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(CMAKE_CUDA_HOST_COMPILER NAMES $ENV{CUDAHOSTCXX} ${CMAKE_CXX_COMPILER} g++-15 g++-14 g++-13 g++
  VALIDATOR nvcc_accepts)
if(NOT CMAKE_CUDA_HOST_COMPILER)
  message(NOTICE "CUDA ${CUDAToolkit_VERSION} accepts none of this machine's compilers, so linocut will use the CPU. "
    "Install g++-14, or name an older GCC in CUDAHOSTCXX, and build again.")
  return()
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
enable_language(CUDA)
add_subdirectory(src/backends/cuda)
