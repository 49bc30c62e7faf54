pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET GLOBAL zlib)

add_executable(fashion_mnist fashion_mnist.c idx.c progress.c settings.c)
target_link_libraries(fashion_mnist PRIVATE tensord_client PkgConfig::ZLIB m)
