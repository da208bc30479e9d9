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
kerf_library(KerfPasses MLIR
  Pipelines.cpp
  autodiff/AddOptimizer.cpp
  autodiff/Differentiate.cpp
  autodiff/SpecializeBlocks.cpp
  lower/Bufferize.cpp
  lower/Destinations.cpp
  lower/Fuse.cpp
  lower/GemmLayout.cpp
  lower/KernelBuilder.cpp
  lower/PackOperands.cpp
  lower/PlanArena.cpp
  lower/SummaSteps.cpp
  partition/Captures.cpp
  partition/ClosePullbacks.cpp
  partition/InsertReshards.cpp
  partition/LocalMoves.cpp
  partition/Localize.cpp
  partition/LowerReshards.cpp
  partition/Padding.cpp
  pipeline/FormStages.cpp
  pipeline/Places.cpp
  pipeline/SplitWeightGradients.cpp
  pipeline/StageSchedule.cpp
  pipeline/StageVariables.cpp
  planner/ApplyPlan.cpp
  planner/OpProfile.cpp
  planner/PlanModel.cpp
  planner/ReadDecision.cpp
  planner/ReadProgram.cpp
  prepare/AbsorbViews.cpp
  prepare/CheckModel.cpp
  prepare/Decompose.cpp
  prepare/DimensionTags.cpp
  prepare/FoldRepeats.cpp
  prepare/InferPorts.cpp
  prepare/InlineHelpers.cpp
  prepare/MixPrecision.cpp
  prepare/OutlineBlocks.cpp
  prepare/RecognizeComposites.cpp
  prepare/SetSizes.cpp
  prepare/ShareValues.cpp
  prove/Executable.cpp
  prove/Footprint.cpp
  prove/Lanes.cpp
  prove/ProveCollectives.cpp
  prove/ProveNoRaces.cpp
  prove/Span.cpp
  prove/Traffic.cpp
  state/Bucket.cpp
  state/BucketBuilder.cpp
  state/BucketParameters.cpp
  state/ExpandUpdates.cpp
  state/Turns.cpp
  LINK KerfDistDialect KerfExecDialect KerfGraphDialect KerfPlanner
  DEPENDS KerfPassesGenerated)
