# Before 7.58, libcurl sent the Authorization header on to any host that a redirect named.
find_package(CURL 7.58 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_library(linocut_hub STATIC
  blob.cpp digest.cpp http.cpp hub.cpp names.cpp pinned.cpp remote.cpp settings.cpp)
target_link_libraries(linocut_hub PUBLIC linocut_core PRIVATE CURL::libcurl OpenSSL::Crypto)
