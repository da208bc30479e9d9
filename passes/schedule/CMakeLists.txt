kerf_library(KerfSchedule Schedule.cpp Timetable.cpp)
