# Plain C++.
kerf_library(KerfSchedule pipeline/Schedule.cpp)
kerf_library(KerfArena lower/Arena.cpp)
include(planner/Inputs.cmake)
kerf_library(KerfPlanner
  planner/Plan.cpp
  planner/cost/BlockCost.cpp
  planner/cost/PriceList.cpp
  planner/cost/Simulation.cpp
  planner/search/Choices.cpp
  planner/search/Elimination.cpp
  planner/search/Layouts.cpp
  planner/search/Placement.cpp
  planner/search/Search.cpp
  planner/search/StageCut.cpp
  LINK KerfArena KerfLayout KerfPlannerInputs KerfSchedule)

kerf_tablegen(KerfPassesGenerated Passes.td Passes.h.inc "-gen-pass-decls -name Kerf")
kerf_library(KerfPasses MLIR
  Pipelines.cpp
  autodiff/AddOptimizer.cpp
  autodiff/Differentiate.cpp
  autodiff/SpecializeBlocks.cpp
  lower/Bufferize.cpp
  lower/Fuse.cpp
  lower/GemmLayout.cpp
  lower/KernelBuilder.cpp
  lower/PackOperands.cpp
  lower/PlanArena.cpp
  partition/ClosePullbacks.cpp
  partition/InsertReshards.cpp
  partition/Localize.cpp
  partition/LowerReshards.cpp
  pipeline/ExpandUpdates.cpp
  pipeline/FormStages.cpp
  pipeline/StageSchedule.cpp
  planner/ApplyPlan.cpp
  planner/OpProfile.cpp
  planner/PlanModel.cpp
  planner/ReadProgram.cpp
  prepare/CheckModel.cpp
  prepare/Decompose.cpp
  prepare/DimensionTags.cpp
  prepare/InferPorts.cpp
  prepare/InlineHelpers.cpp
  prepare/MixPrecision.cpp
  prepare/OutlineBlocks.cpp
  prepare/SetSizes.cpp
  prepare/ShareValues.cpp
  LINK KerfDistDialect KerfExecDialect KerfGraphDialect KerfPlanner
  DEPENDS KerfPassesGenerated)
