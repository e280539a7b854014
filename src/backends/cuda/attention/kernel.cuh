#pragma once

// Either header gives run(device, plan), and the copies and products that a `Math` class uses.
#ifdef LINOCUT_PORTABLE
#include "backends/cuda/sm80/attention.cuh"
#else
#include "backends/cuda/sm90/attention.cuh"
#endif
