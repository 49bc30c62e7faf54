target_sources(tensord_training PRIVATE change.c copy.c loading.c mount.c records.c store.c version.c)
