#pragma once

// Either header gives run<Shapes>(device, problem, epilogue), and the shapes for each epilogue.
#ifdef LINOCUT_PORTABLE
#include "backends/cuda/sm80/gemm.cuh"
#else
#include "backends/cuda/sm90/gemm.cuh"
#endif
