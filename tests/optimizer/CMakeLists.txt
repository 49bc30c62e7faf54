add_check(optimizer SOURCES optimizer.c USES test_graphs tensord_training)
