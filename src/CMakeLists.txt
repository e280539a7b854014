find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
# Before 7.58, libcurl sent the Authorization header on to any host that a redirect named.
find_package(CURL 7.58 REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)
# 10.40 brought \p{White_Space}.
pkg_check_modules(text REQUIRED IMPORTED_TARGET libpcre2-8>=10.40 libutf8proc)
pkg_check_modules(pictures REQUIRED IMPORTED_TARGET spng libjpeg libwebpdemux libwebp libexif lcms2)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)

# All the layers as one shared library, under the program, the Python package and other projects.
add_library(linocut_library SHARED)
linocut_sources(linocut_library library/*.cpp)

# A layer is a library of all that its folder holds. It may include only the layers that it stands on.
function(layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ON;USES")
  list(TRANSFORM arg_ON PREPEND linocut_)
  add_library(linocut_${name} STATIC)
  linocut_sources(linocut_${name} ${name}/*.cpp)
  target_link_libraries(linocut_${name} PUBLIC ${arg_ON} PRIVATE ${arg_USES})
  target_sources(linocut_library PRIVATE $<TARGET_OBJECTS:linocut_${name}>)
  target_link_libraries(linocut_library PRIVATE linocut_${name})
endfunction()

layer(core USES ${CMAKE_DL_LIBS})
layer(hash ON core USES OpenSSL::Crypto PkgConfig::xxhash)
layer(ops ON core)
layer(formats ON hash)
layer(weights ON formats ops)
layer(checkpoint ON weights)
layer(tokenizer ON core USES PkgConfig::text)
layer(image ON hash USES OpenSSL::Crypto PkgConfig::pictures ZLIB::ZLIB)
layer(models ON weights tokenizer image)
layer(sampling ON models)
layer(hub ON hash USES CURL::libcurl)
layer(catalog ON checkpoint hub models USES PkgConfig::yaml)
layer(runtime ON catalog)
layer(generate ON runtime sampling)
layer(quantize ON generate)
layer(requests ON sampling USES ${CSV_LIBRARY})
layer(pipeline ON quantize requests)
layer(evaluate ON pipeline USES ZLIB::ZLIB)
layer(service ON pipeline)
linocut_cold(linocut_hub linocut_catalog linocut_requests linocut_pipeline linocut_service)

target_include_directories(linocut_core PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(linocut_core PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
file(RELATIVE_PATH libdir_to_prefix /${CMAKE_INSTALL_LIBDIR} /)
add_compile_definitions(PCRE2_CODE_UNIT_WIDTH=8 LINOCUT_LIBDIR_TO_PREFIX="${libdir_to_prefix}"
  LINOCUT_MODULE_DIR="${LINOCUT_MODULE_DIR}" LINOCUT_DEMO_DIR="${LINOCUT_DEMO_DIR}")

# Neither a checkpoint's bytes nor a seed's noise may depend on whether the processor has FMA.
set_source_files_properties(core/convert.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_source_files_properties(sampling/noise.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno;-fno-trapping-math")
set_source_files_properties(core/convert.cpp sampling/noise.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# Some builds of xxHash can pick the processor's widest vectors.
include(CheckLibraryExists)
check_library_exists(xxhash XXH3_64bits_withSeed_dispatch "" LINOCUT_XXH_DISPATCH)
target_compile_definitions(linocut_hash PRIVATE $<$<BOOL:${LINOCUT_XXH_DISPATCH}>:LINOCUT_XXH_DISPATCH>)

# Each file of the folder defines the sampler of its name.
file(GLOB samplers CONFIGURE_DEPENDS sampling/samplers/*.cpp)
list(TRANSFORM samplers REPLACE ".*/(.*)\\.cpp" "\\1")
list(JOIN samplers , samplers)
target_compile_definitions(linocut_sampling PRIVATE LINOCUT_SAMPLERS=${samplers})

file(READ service/page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS service/page.html)
target_include_directories(linocut_service PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

include(${PROJECT_SOURCE_DIR}/cmake/library.cmake)
