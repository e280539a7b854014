#pragma once

#include "backends/cuda/gemm/schedule.h"
#include "backends/cuda/sm90/mma.cuh"
#include "backends/cuda/sm90/pipeline.cuh"

// A layer's low-rank terms, as a few more steps in BF16 once a tile's sums are scaled. They have a
// slot and a loading thread of their own, since the ring has by then gone on to the next tile.
namespace linocut::cuda::gemm {

struct NoTerms {
  static constexpr bool kAny = false;
  template <typename Shape>
  struct Stage {};
};

struct Terms {
  static constexpr bool kAny = true;
  static constexpr int kRanks = LowRank::kRankMultiple;  // in one round
  static constexpr int kRowBytes = 2 * kRanks;

  CUtensorMap reduced[LowRank::kMostTerms];  // both [rank, row]
  CUtensorMap up[LowRank::kMostTerms];

  Terms(const Affine& layer, TileShape shape) {
    const auto map = [](const Tensor& matrix, int rows) {
      return make_tensor_map(matrix, {matrix.cols, matrix.rows, 1},
                             {matrix.row_bytes, matrix.row_bytes * matrix.rows}, {rows, 1},
                             kRowBytes);
    };
    for (int i = 0; i < layer.term_count; ++i) {
      reduced[i] = map(layer.terms[i].reduced, shape.rows);
      up[i] = map(layer.terms[i].up, shape.cols / 2);
    }
  }

  template <typename Shape>
  class Stage {
   public:
    __device__ void init() {
      for (auto& ring : rings_) ring.init(4);
    }

    // `own` and `other` count the rounds of the tile's consumer and of the other one. Returns the
    // new `own`. The outputs that a term does not have load as zeros.
    template <bool kGated>
    __device__ uint32_t load(const Terms& terms, const Affine& layer, const Schedule& schedule,
                             const Tile& tile, int consumer, uint32_t own, uint32_t other) {
      rings_[1 - consumer].drain(other);
      for (int i = 0; i < layer.term_count; ++i) {
        const LowRank& term = layer.terms[i];
        for (int round = 0; round < rounds_of<kGated>(term, schedule, tile); ++round) {
          uint64_t* barrier = rings_[consumer].acquire(own++, sizeof reduced_ + sizeof up_);
          copy_box(terms.reduced[i], {round * kRanks, tile.x, 0}, reduced_, barrier);
          for (int half = 0; half < 2; ++half) {
            const int row = first_output<kGated>(schedule, tile, half) - term.first;
            copy_box(terms.up[i], {round * kRanks, row, 0}, up_[half], barrier);
          }
        }
      }
      return own;
    }

    template <bool kGated>
    __device__ void add(Fragment<Shape::kCols> (&sums)[Shape::kFragments], const Affine& layer,
                        const Schedule& schedule, const Tile& tile, int consumer, uint32_t& own) {
      uint32_t end = own;
#pragma unroll 1
      for (int i = 0; i < layer.term_count; ++i)
        end += rounds_of<kGated>(layer.terms[i], schedule, tile);
      for (auto& fragment : sums) fragment.fence();
#pragma unroll 1
      for (; own != end; ++own) {
        rings_[consumer].wait(own);
        const Operand reduced = Operand::narrow(reduced_);
        const Operand up = Operand::narrow(up_);
        begin_products();
#pragma unroll
        for (int depth = 0; depth < kRowBytes; depth += kMmaDepthBytes) {
#pragma unroll
          for (int i = 0; i < Shape::kFragments; ++i)
            mma<Bf16>(sums[i], reduced.at(i * kMmaRows * kRowBytes + depth), up.at(depth));
        }
        commit_products();
        cute::warpgroup_wait<0>();
        rings_[consumer].release(own);
      }
      for (auto& fragment : sums) fragment.fence();
    }

   private:
    static constexpr int kHalf = Shape::kCols / 2;

    template <bool kGated>
    static __device__ int first_output(const Schedule& schedule, const Tile& tile, int half) {
      return tile.col + half * (kGated ? schedule.outputs : kHalf);
    }

    template <bool kGated>
    static __device__ int rounds_of(const LowRank& term, const Schedule& schedule,
                                    const Tile& tile) {
      const auto meets = [&](int half) {
        return term.meets(first_output<kGated>(schedule, tile, half), kHalf);
      };
      return meets(0) || meets(1) ? static_cast<int>(term.up.cols) / kRanks : 0;
    }

    std::byte reduced_[Shape::kRows][kRowBytes];
    std::byte up_[2][kHalf][kRowBytes];
    // One for each consumer, which could otherwise take the other's round for its own.
    Ring<1> rings_[2];
  };
};

}  // namespace linocut::cuda::gemm
