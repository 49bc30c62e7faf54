add_layer(base
  SOURCES arena.c clock.c dtype.c error.c heap.c log.c map.c memory.c name_pattern.c scheme.c scheme_text.c shape.c text.c
  USES Threads::Threads m)
