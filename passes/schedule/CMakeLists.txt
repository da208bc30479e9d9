kerf_library(KerfSchedule Schedule.cpp)
