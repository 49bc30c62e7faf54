add_layer(training
  SOURCES dataset.c evaluate.c job.c optimizer.c progress.c run.c state.c step.c
  USES tensord_scheduler)
