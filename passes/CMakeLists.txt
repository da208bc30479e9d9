# Plain C++.
add_subdirectory(schedule)
kerf_library(KerfArena lower/Arena.cpp)
include(planner/Inputs.cmake)
kerf_library(KerfPlanner
  planner/Plan.cpp
  planner/TaggedSums.cpp
  planner/cost/Arithmetic.cpp
  planner/cost/BlockCost.cpp
  planner/cost/Buckets.cpp
  planner/cost/FrameworkRules.cpp
  planner/cost/Habits.cpp
  planner/cost/Network.cpp
  planner/cost/PriceList.cpp
  planner/cost/Simulation.cpp
  planner/cost/Spread.cpp
  planner/cost/Timetables.cpp
  planner/cost/Trace.cpp
  planner/search/Bounds.cpp
  planner/search/Candidate.cpp
  planner/search/Choices.cpp
  
  planner/search/Elimination.cpp
  planner/search/Estimate.cpp
  planner/search/Grids.cpp
  planner/search/Layouts.cpp
  planner/search/Placement.cpp
  planner/search/Propagation.cpp
  planner/search/Relaxations.cpp
  planner/search/ResolvePins.cpp
  planner/search/Search.cpp
  planner/search/StageCut.cpp
  planner/search/Variants.cpp
  LINK KerfArena KerfLayout KerfPlannerInputs KerfSchedule)

kerf_tablegen(KerfPassesGenerated Passes.td Passes.h.inc "-gen-pass-decls -name Kerf")
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  autodiff/*.cpp lower/*.cpp partition/*.cpp pipeline/*.cpp prepare/*.cpp prove/*.cpp
  state/*.cpp)
list(REMOVE_ITEM sources lower/Arena.cpp)
kerf_library(KerfPasses MLIR
  ${sources}
  Pipelines.cpp
  planner/ApplyPlan.cpp
  planner/OpProfile.cpp
  planner/PlanModel.cpp
  planner/ReadDecision.cpp
  planner/ReadProgram.cpp
  LINK KerfDistDialect KerfExecDialect KerfGraphDialect KerfPlanner
  DEPENDS KerfPassesGenerated)
