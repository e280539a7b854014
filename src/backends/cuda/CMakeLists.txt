include(${PROJECT_SOURCE_DIR}/cmake/cutlass.cmake)

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

function(linocut_cuda_module name)
  add_library(${name} MODULE ${ARGN} ${kernels} backend.cpp device.cpp lookahead.cpp transfers.cpp gemm/schedule.cpp)
  # Both may be loaded at once, and they use the same names.
  set_target_properties(${name} PROPERTIES CUDA_STANDARD 20
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  target_include_directories(${name} SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;$ENV{LINOCUT_NVCC_FLAG}>")
  target_link_libraries(${name} PRIVATE linocut_core CUDA::cudart_static)
  install(TARGETS ${name} LIBRARY DESTINATION ${LINOCUT_MODULE_DIR})
endfunction()

linocut_cuda_module(linocut_cuda sm90/cut.cpp sm90/gemm_plan.cpp sm90/tensor_map.cpp)
set_target_properties(linocut_cuda PROPERTIES CUDA_ARCHITECTURES 90a-real)

# The sources are compiled twice, without FP8 instructions and with them, and assembled for each
# card. Hopper gets Ampere's, to test them. Later cards compile the second for themselves.
set(cards "-gencode=arch=compute_80,code=[sm_80,sm_90]" "-gencode=arch=compute_89,code=[sm_89,sm_100,sm_120,compute_89]")
if(DEFINED ENV{LINOCUT_PORTABLE_TARGET})
  set(cards "-gencode=arch=$ENV{LINOCUT_PORTABLE_TARGET}")
endif()
linocut_cuda_module(linocut_cuda_portable sm80/gemm_plan.cpp)
set_target_properties(linocut_cuda_portable PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_definitions(linocut_cuda_portable PRIVATE LINOCUT_PORTABLE)
target_compile_options(linocut_cuda_portable PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cards};-Xfatbin=-compress-all>")
