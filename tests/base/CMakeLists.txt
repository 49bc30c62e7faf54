foreach(topic containers memory shape text)
  add_check(base_${topic} SOURCES ${topic}.c USES tensord_base)
endforeach()
