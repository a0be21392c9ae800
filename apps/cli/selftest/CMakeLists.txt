target_sources(verbcast_cli PRIVATE
  conversation.cpp
  datagram_trials.cpp
  jobs.cpp
  note.cpp
  selftest.cpp
  server.cpp
)
