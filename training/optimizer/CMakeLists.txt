target_sources(tensord_training PRIVATE group.c kind.c optimizer.c schedule.c update.c)
