"""Draws a language model's next token from its k likeliest.

A kernel with two outputs finds those, with shuffles and shared memory. The rest is NumPy.
"""

import numpy as np

import grkernel as cu

SOURCE = """
struct Token { float score; int id; };

// Higher scores come first, and equal ones in the order of their ids.
__device__ bool precedes(Token a, Token b) {
    return a.score > b.score || (a.score == b.score && a.id < b.id);
}

__device__ Token first_in_warp(Token own) {
    for (int distance = 16; distance > 0; distance /= 2) {
        Token other = {__shfl_xor_sync(~0u, own.score, distance),
                       __shfl_xor_sync(~0u, own.id, distance)};
        if (precedes(other, own)) own = other;
    }
    return own;
}

// A block for each row. Each round finds the token that follows the last round's.
__global__ void top_k(const float* logits, int vocabulary, int k, float* scores, int* ids) {
    __shared__ Token of_warp[32];
    const float* row = logits + (size_t)blockIdx.x * vocabulary;
    const int lane = threadIdx.x % 32, warps = blockDim.x / 32;
    const Token none = {-INFINITY, INT_MAX};
    Token last = {INFINITY, -1};
    for (int round = 0; round < k; ++round) {
        Token best = none;
        for (int id = threadIdx.x; id < vocabulary; id += blockDim.x) {
            const Token token = {row[id], id};
            if (precedes(last, token) && precedes(token, best)) best = token;
        }
        best = first_in_warp(best);
        if (lane == 0) of_warp[threadIdx.x / 32] = best;
        __syncthreads();
        last = first_in_warp(lane < warps ? of_warp[lane] : none);
        __syncthreads();
        if (threadIdx.x == 0) {
            scores[blockIdx.x * k + round] = last.score;
            ids[blockIdx.x * k + round] = last.id;
        }
    }
}
"""
BATCH, VOCABULARY, K = 16, 5003, 8


def launch_top_k(kernel, logits, k, scores, ids):
    batch, vocabulary = logits.shape
    kernel(batch, 256)(logits, vocabulary, k, scores, ids)


top_k = cu.custom_op(
    cu.buildkernel(SOURCE),
    outputs=lambda logits, k: [((len(logits), k), "float"), ((len(logits), k), "int")],
    launch=launch_top_k,
)


def draw(scores, ids, noise, temperature):
    """Adding Gumbel noise and taking the largest is the same as drawing from the softmax."""
    chosen = np.argmax(scores / temperature - np.log(-np.log(noise)), axis=1, keepdims=True)
    return np.where(np.arange(K) == chosen, ids, 0).sum(axis=1)


@cu.fuse
def next_tokens(logits, noise, temperature):
    return draw(*top_k(logits, K), noise, temperature)


random = np.random.default_rng(0)
logits = random.standard_normal((BATCH, VOCABULARY), np.float32).round(1)  # with many ties
noise = random.random((BATCH, K), np.float32)
ids = np.argsort(-logits, axis=1, kind="stable")[:, :K]
scores = np.take_along_axis(logits, ids, axis=1)

np.testing.assert_array_equal(top_k(logits, K)[1], ids)
for temperature in (0.2, 1.5):
    tokens = next_tokens(logits, noise, temperature)
    np.testing.assert_array_equal(tokens, draw(scores, ids, noise, temperature))
    print(f"At temperature {temperature}, {cu.device()} draws NumPy's tokens: {tokens[:6]} ...")
