// GPU checks that need only the driver once they are PTX.
//
// checks.ptx is `nvcc -ptx -arch=compute_80 checks.cu` (13.0) with its `.version` line lowered to 7.0, for older drivers.
// It has run on an H200 as it stands. A kernel that is changed is unproven again.

static __device__ unsigned mix(unsigned x) {
  x = (x ^ x >> 16) * 0x7feb352dU;
  x = (x ^ x >> 15) * 0x846ca68bU;
  return x ^ x >> 16;
}

// Two half-precision numbers with random signs and mantissas, from 0.25 to 1 in size.
static __device__ unsigned halves(unsigned x) {
  unsigned bits = mix(x);
  return (bits & 0x87ff87ffU) + 0x34003400U;
}

// Every warp does the same products on the tensor cores, so every warp must give the same 32 sums.
// A round is 256 products of 16x8x16, or 1,048,576 operations a warp.
extern "C" __global__ void tensor(unsigned* sums, unsigned* sm_of_warp, unsigned rounds, unsigned seed) {
  unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, lane = thread % 32, sum = 0, a[2][4], b[4][2];
  for (int i = 0; i < 8; i++) {
    a[i / 4][i % 4] = halves(seed + lane * 16 + i);
    b[i / 2][i % 2] = halves(seed + lane * 16 + 8 + i);
  }
#pragma unroll 1
  for (unsigned round = 0; round < rounds; round++) {
    float c[8][4] = {};
#pragma unroll 4
    for (int step = 0; step < 32; step++)
#pragma unroll
      for (int i = 0; i < 8; i++)
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                     : "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
                     : "r"(a[i % 2][0]), "r"(a[i % 2][1]), "r"(a[i % 2][2]), "r"(a[i % 2][3]), "r"(b[i / 2][0]), "r"(b[i / 2][1]));
#pragma unroll
    for (int i = 0; i < 32; i++) sum = sum * 31 + __float_as_uint(c[i / 4][i % 4]);
    // The next round's inputs depend on this one's results.
#pragma unroll
    for (int i = 0; i < 8; i++) a[i / 4][i % 4] ^= (sum >> i) & 0x83ff83ffU;
  }
  sums[thread] = sum;
  if (lane == 0) asm volatile("mov.u32 %0, %%smid;" : "=r"(sm_of_warp[thread / 32]));
}

static __device__ uint4 pattern(unsigned long long at, unsigned seed, unsigned invert) {
  unsigned word = mix((unsigned)at ^ mix((unsigned)(at >> 32) + seed));
  return make_uint4(word ^ invert, ~word ^ invert, word * 0x9e3779b1U ^ invert, word * 0x85ebca6bU ^ invert);
}

// One thread for each 16 bytes. `invert` is 0 or all ones, so that two passes try each bit both ways.
extern "C" __global__ void fill(uint4* memory, unsigned long long count, unsigned seed, unsigned invert) {
  unsigned long long at = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) memory[at] = pattern(at, seed, invert);
}

// found[0] counts the wrong 16-byte words; found[1], which starts as all ones, gets the first one's index.
extern "C" __global__ void check(const uint4* memory, unsigned long long count, unsigned seed, unsigned invert,
                                 unsigned long long* found) {
  unsigned long long at = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= count) return;
  uint4 got = memory[at], want = pattern(at, seed, invert);
  if (got.x != want.x || got.y != want.y || got.z != want.z || got.w != want.w) {
    atomicAdd(found, 1);
    atomicMin(found + 1, at);
  }
}
