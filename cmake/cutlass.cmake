# CUTLASS's headers, from NVIDIA's own package. To build offline, unpack that wheel and name the
# folder in FETCHCONTENT_SOURCE_DIR_CUTLASS.
include(FetchContent)
FetchContent_Declare(cutlass
  URL https://files.pythonhosted.org/packages/21/6b/e86fc2fd536dd4b8bd2209aa31d7002610c501b0802337787eac9c9b328c/nvidia_cutlass-4.2.0.0-py3-none-any.whl
  URL_HASH SHA256=f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6
  DOWNLOAD_NAME cutlass.zip)
FetchContent_MakeAvailable(cutlass)
set(CUTLASS_INCLUDE_DIR ${cutlass_SOURCE_DIR}/cutlass_library/source/include)
