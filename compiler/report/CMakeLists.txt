kerf_library(KerfReport PlanJson.cpp PlanTable.cpp TextTable.cpp Weights.cpp
  LINK KerfPlanner KerfPlannerInputs KerfFormat)
target_compile_options(KerfReport PRIVATE -O0)
