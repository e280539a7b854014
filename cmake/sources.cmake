find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

# What nearly every unit includes is compiled once for each level of optimization.
file(CONFIGURE OUTPUT headers.cpp CONTENT "")
foreach(name linocut_headers linocut_cold_headers)
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/headers.cpp)
  target_precompile_headers(${name} PRIVATE <algorithm> <filesystem> <fmt/ranges.h> <functional> <future> <map>
    <nlohmann/json.hpp> <random> <ranges> <regex> <set>)
  target_link_libraries(${name} PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
  # For ccache, since no two compilations give the same bytes.
  file(GENERATE OUTPUT CMakeFiles/${name}.dir/cmake_pch.hxx.gch.sum
    CONTENT "$<TARGET_PROPERTY:${name},PRECOMPILE_HEADERS> ${fmt_VERSION} ${nlohmann_json_VERSION}")
endforeach()
set(cold $<$<CONFIG:Release>:-O1>)
target_compile_options(linocut_cold_headers PRIVATE ${cold})

function(linocut_sources target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
  target_precompile_headers(${target} REUSE_FROM linocut_headers)
  target_compile_options(${target} PRIVATE -fPIC)  # for programs too, as the headers have it
endfunction()

# For code that no image waits for. It compiles a third sooner.
function(linocut_cold)
  set_property(TARGET ${ARGN} PROPERTY PRECOMPILE_HEADERS_REUSE_FROM linocut_cold_headers)
  set_property(TARGET ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -fPIC ${cold})
endfunction()
