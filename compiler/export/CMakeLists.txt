kerf_library(KerfExport UNOPTIMISED Syntax.cpp Targets.cpp LINK KerfPlanner)
