"""Attention as one tiled kernel with an online softmax, so that the scores never reach memory."""

import numpy as np

import grkernel as cu

SOURCE = """
// A thread has one query. Its block walks through the keys and values a tile at a time.
__global__ void attention(const float* q, const float* k, const float* v, float* out,
                          int queries, int keys) {
    __shared__ float key_tile[TILE * WIDTH], value_tile[TILE * WIDTH];
    const size_t head = blockIdx.y;
    const int query = blockIdx.x * blockDim.x + threadIdx.x;
    const size_t row = (head * queries + query) * WIDTH;
    float own[WIDTH], mixed[WIDTH] = {}, highest = -INFINITY, total = 0;
    for (int d = 0; d < WIDTH; ++d) own[d] = query < queries ? q[row + d] : 0;

    for (int first = 0; first < keys; first += TILE) {
        const int count = min(TILE, keys - first);
        for (int i = threadIdx.x; i < count * WIDTH; i += blockDim.x) {
            key_tile[i] = k[(head * keys + first) * WIDTH + i];
            value_tile[i] = v[(head * keys + first) * WIDTH + i];
        }
        __syncthreads();
        for (int j = 0; j < count; ++j) {
            float score = 0;
            for (int d = 0; d < WIDTH; ++d) score += own[d] * key_tile[j * WIDTH + d];
            // Weights are relative to the highest score so far; a new one shrinks the old sums.
            const float next = fmaxf(highest, score);
            const float shrink = expf(highest - next), weight = expf(score - next);
            for (int d = 0; d < WIDTH; ++d)
                mixed[d] = mixed[d] * shrink + weight * value_tile[j * WIDTH + d];
            total = total * shrink + weight;
            highest = next;
        }
        __syncthreads();
    }
    if (query < queries)
        for (int d = 0; d < WIDTH; ++d) out[row + d] = mixed[d] / total;
}
"""
HEADS, QUERIES, KEYS, WIDTH, BLOCK = 3, 100, 150, 16, 64


def launch_attention(kernel, q, k, v, out):
    heads, queries, _ = q.shape
    kernel((-(-queries // BLOCK), heads), BLOCK)(q, k, v, out, queries, k.shape[1])


attend = cu.custom_op(
    cu.buildkernel(SOURCE, defines={"TILE": 32, "WIDTH": WIDTH}),
    outputs=lambda q, k, v: q,
    launch=launch_attention,
)


@cu.fuse
def tiled_attention(q, k, v):
    return attend(q * WIDTH**-0.5, k, v)


def plain_attention(q, k, v):
    scores = q @ k.swapaxes(1, 2) * WIDTH**-0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights @ v / weights.sum(axis=-1, keepdims=True)


random = np.random.default_rng(0)
arrays = [random.standard_normal((HEADS, n, WIDTH), np.float32) for n in (QUERIES, KEYS, KEYS)]
expected = plain_attention(*arrays)

for function in (tiled_attention, cu.fuse(plain_attention)):
    np.testing.assert_allclose(function(*arrays), expected, atol=1e-5)
    names = ", ".join(node.name for node in function.graph(*arrays).nodes)
    print(f"{function.__name__} on {cu.device()} equals NumPy's, by way of {names}")
