target_sources(tensord_training PRIVATE dataset.c dataset_file.c feeder.c intake.c resident.c window.c)
