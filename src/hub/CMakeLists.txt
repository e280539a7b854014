# Before 7.58, libcurl sent the Authorization header on to any host that a redirect named.
find_package(CURL 7.58 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

linocut_layer(linocut_hub)
target_link_libraries(linocut_hub PUBLIC linocut_core PRIVATE CURL::libcurl OpenSSL::Crypto)
