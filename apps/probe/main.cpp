// The process in which verify takes one measurement.
#include "evaluate/probe.h"
#include "evaluate/subprocess.h"

int main() { return linocut::answer_parent(linocut::answer_probe); }
