# 10.40 brought \p{White_Space}.
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.40)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

linocut_layer(linocut_tokenizer)
target_compile_definitions(linocut_tokenizer PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(linocut_tokenizer
  PUBLIC linocut_core PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
