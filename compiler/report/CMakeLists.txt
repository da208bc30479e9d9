kerf_library(KerfReport
  BlockGraph.cpp
  PlanJson.cpp
  PlanTable.cpp
  Replay.cpp
  Sentences.cpp
  Sweep.cpp
  Terms.cpp
  TextTable.cpp
  Timeline.cpp
  Weights.cpp
  LINK KerfPlanner KerfPlannerInputs KerfFormat)

kerf_library(KerfPage UNOPTIMISED Page.cpp PageDetails.cpp LINK KerfReport)
file(GLOB parts CONFIGURE_DEPENDS page/*)
foreach(part ${parts})
  kerf_embed(KerfPage ${part})
endforeach()
