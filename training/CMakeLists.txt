pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET GLOBAL libcrypto)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET GLOBAL sqlite3)

add_layer(training
  SOURCES annexes.c building.c catch_up.c crashes.c creation.c deletion.c description.c evaluate.c export.c feed.c frozen.c history.c hold.c journal.c life.c lineup.c
          load.c merging.c pass.c placement.c proposal.c restore.c roaming.c run.c save.c seating.c settings.c snapshot.c storage.c submit.c summary.c trainer.c
          waits.c weights.c world.c model/computed.c model/graphs.c model/layout.c model/merger.c model/model.c model/reading.c model/step.c store/errands.c
  USES tensord_scheduler PkgConfig::CRYPTO PkgConfig::JANSSON PkgConfig::SQLITE)
foreach(folder data named optimizer store)
  add_subdirectory(${folder})
endforeach()
