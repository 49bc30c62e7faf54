pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET GLOBAL libcrypto)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET GLOBAL sqlite3)

add_layer(training
  SOURCES store/errands.c
  USES tensord_scheduler PkgConfig::CRYPTO PkgConfig::JANSSON PkgConfig::SQLITE)
foreach(folder data optimizer store)
  add_subdirectory(${folder})
endforeach()
