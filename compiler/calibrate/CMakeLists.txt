kerf_library(KerfCalibrate Calibrate.cpp Fit.cpp Timings.cpp LINK KerfPlanner KerfPlannerInputs)
