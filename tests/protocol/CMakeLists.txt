foreach(topic address frame message)
  add_check(protocol_${topic} SOURCES ${topic}.c USES tensord_protocol)
endforeach()
