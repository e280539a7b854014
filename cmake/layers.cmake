function(linocut_sources target)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
endfunction()

# A layer is a library of all that its folder holds. It links only the layers below it.
function(linocut_layer target)
  add_library(${target} STATIC)
  linocut_sources(${target} *.cpp)
endfunction()
