pkg_check_modules(INIH REQUIRED IMPORTED_TARGET GLOBAL inih)
pkg_check_modules(LIBSYSTEMD REQUIRED IMPORTED_TARGET GLOBAL libsystemd)
pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET GLOBAL libuv)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)

add_layer(daemon
  SOURCES drain.c folders.c listeners.c options.c service.c supervisor.c trimming.c users.c
          config/check.c config/limits.c config/peers.c config/reload.c config/sections.c config/setting.c config/syntax.c
          access/access.c access/audit.c access/passes.c access/tokens.c access/unix_names.c access/user_name.c
          session/admin.c session/admin_jobs.c session/admin_service.c session/admin_tokens.c
          net/connection.c net/connections.c net/listener.c net/liveness.c net/lobby.c net/parking.c net/rota.c
          net/spares.c net/stream.c net/timers.c net/tls.c net/turns.c
          http/hosts.c http/http.c http/origin.c http/routes.c http/server.c http/transport.c
          stats/census.c stats/exposition.c stats/families.c stats/json.c stats/metrics.c stats/report.c
          stats/ledger.c stats/sensing.c stats/series.c session/stats.c session/usage.c
          recovery/descriptors.c recovery/handover.c recovery/loss.c recovery/restart.c recovery/stand_in.c
          session/cancellation.c session/detours.c session/shared_memory.c session/uploads.c
          session/copy.c session/count.c session/datasets.c session/files.c session/handles.c session/host_ops.c
          diagram/canvas.c diagram/kernels.c diagram/listing.c diagram/ops.c diagram/primitives.c diagram/sections.c diagram/subjects.c
          session/diagrams.c session/job_seating.c
          profile/describe.c profile/json.c profile/summary.c profile/table.c session/profiles.c
          session/job_control.c session/job_requests.c session/job_training.c session/ops.c session/postponed.c
          session/programs.c session/quotas.c session/scope.c session/session.c session/sized_ops.c session/transfers.c
          session/dispatch.c session/greeting.c session/replies.c session/dashboard.c session/named.c session/publishing.c
          session/downloads.c session/filling.c session/recipes.c session/shards.c session/sharing.c
  USES tensord_training PkgConfig::INIH PkgConfig::LIBSYSTEMD PkgConfig::LIBUV PkgConfig::OPENSSL PkgConfig::MICROHTTPD PkgConfig::JANSSON)

add_subdirectory(dashboard)

add_executable(tensord main.c)
target_link_libraries(tensord PRIVATE tensord_daemon)
# The CUDA module then logs through the daemon's own function, which knows the level.
target_link_options(tensord PRIVATE LINKER:--export-dynamic-symbol=log_line)
if(TARGET tensord-cuda)
  add_dependencies(tensord tensord-cuda)
endif()
