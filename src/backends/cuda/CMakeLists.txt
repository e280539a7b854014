include(${PROJECT_SOURCE_DIR}/cmake/cutlass.cmake)

add_library(linocut_cuda MODULE
  backend.cpp device.cpp lookahead.cpp transfers.cpp sm90/tensor_map.cpp gemm/plan.cpp
  attention/attention.cu attention/cut.cpp attention/packed.cu
  gemm/gated.cu gemm/linear.cu gemm/linear_f32.cu gemm/qkv.cu gemm/qkv_packed.cu
  delta_rule.cu elementwise.cu expand.cu group_norm.cu mean_row.cu row_pass.cu softmax.cu)
set_target_properties(linocut_cuda PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES 90a-real)
target_include_directories(linocut_cuda SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
target_compile_options(linocut_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
target_link_libraries(linocut_cuda PRIVATE linocut_core CUDA::cudart_static)
install(TARGETS linocut_cuda LIBRARY DESTINATION ${LINOCUT_MODULE_DIR})
