# CUTLASS's headers, from conda-forge's package, which is an archive in an archive. To build offline,
# name a checkout of CUTLASS in FETCHCONTENT_SOURCE_DIR_CUTLASS.
include(FetchContent)
set(package cutlass-4.3.5-h7bcfba5_0)
FetchContent_Declare(cutlass
  URL https://conda.anaconda.org/conda-forge/linux-64/${package}.conda
  URL_HASH SHA256=7e2e8bab1ccf86e34f894d3d6d96a1c75edbbffd51b0aac0c71431355b409baa
  DOWNLOAD_NAME cutlass.zip
  PATCH_COMMAND ${CMAKE_COMMAND} -E tar xf pkg-${package}.tar.zst include
  SOURCE_SUBDIR include)
FetchContent_MakeAvailable(cutlass)
set(CUTLASS_INCLUDE_DIR ${cutlass_SOURCE_DIR}/include)
