target_sources(tensord_training PRIVATE group.c kind.c lbfgs.c lbfgs_state.c optimizer.c schedule.c scope.c update.c)
