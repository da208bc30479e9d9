kerf_library(KerfReport PlanJson.cpp PlanTable.cpp TextTable.cpp Weights.cpp
  LINK KerfPlanner KerfPlannerInputs KerfFormat)
