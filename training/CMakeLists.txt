pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET GLOBAL libcrypto)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET GLOBAL sqlite3)

add_layer(training
  SOURCES description.c evaluate.c feed.c journal.c life.c pass.c placement.c restore.c run.c settings.c snapshot.c storage.c submit.c summary.c
          trainer.c weights.c model/graphs.c model/model.c model/step.c store/errands.c
  USES tensord_scheduler PkgConfig::CRYPTO PkgConfig::JANSSON PkgConfig::SQLITE)
foreach(folder data optimizer store)
  add_subdirectory(${folder})
endforeach()
