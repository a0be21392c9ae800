target_sources(verbcast_cli PRIVATE
  copy.cpp
  dry_run.cpp
  outcomes.cpp
  receiving.cpp
)
