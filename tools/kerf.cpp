#include "compiler/driver/CommandLine.h"

int main(int argc, char **argv) {
  return kerf::driver::runCommandLine(argc, argv);
}
