// softmax(scale q k^T) v, a tile of keys at a time, so that the scores never reach global memory.
// Dao, "FlashAttention-2", 2023.
#include <assert.h>
#include <math.h>

#include "tiles.cuh"

struct Attention {
    int heads;             // of keys and values
    int rows;              // of q for each of those: the tokens of all the heads that share it
    int tokens;            // of q
    int size, value_size;
    int page_count, page_size, pages_per_sequence;  // With no table, each sequence is one page.
    int behind, ahead;     // how far a query sees from its own position
    // The scale, in two factors. What exceeds 1 waits until the greatest score is taken off.
    float scale, sharpness;
};

// A row of sums is spread over four lanes.
template <class Combine> __device__ float over_row(float value, Combine combine)
{
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
    return combine(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
}

// A block makes 64 rows and WIDTH columns of the result, and each of its four warps has 16 rows.
// The three tables may be null. No host checks them in a replay, so a bad entry fails an assertion.
template <class T, int WIDTH>
__global__ void __launch_bounds__(128) attention(
    const T* q, const T* k, const T* v, const long long* lengths, const long long* query_lengths,
    const long long* pages, T* out, Attention a)
{
    constexpr int ROWS = 64, KEYS = sizeof(T) == 2 ? 64 : 2048 / WIDTH;  // within 48 KiB
    // A half would flush the weights of a long tail of keys to 0. This cancels in the quotient.
    constexpr float TOP_WEIGHT = is_half<T> ? 32768 : 1;
    __shared__ Tile<T, ROWS, WIDTH> queries;
    __shared__ Tile<T, KEYS, WIDTH> cached;  // keys, and then their values
    __shared__ Tile<T, ROWS, KEYS> weights;

    // The last rows go first, since they have the most keys under a causal mask.
    const int down = ceiling(a.rows, ROWS), across = ceiling(a.value_size, WIDTH);
    const int top = (down - 1 - blockIdx.x % down) * ROWS, rows = min(a.rows - top, ROWS);
    const int left = blockIdx.x / down % across * WIDTH, matrix = blockIdx.x / down / across;
    const int sequence = matrix / a.heads, head = matrix % a.heads;
    const int warp_top = threadIdx.x / 32 * 16;
    const size_t first_row = size_t(matrix) * a.rows + top;

    const int capacity = a.pages_per_sequence * a.page_size;
    bool is_bad = false;
    const auto length_from = [&](const long long* table, int most) {
        const long long length = table ? table[sequence] : most;
        is_bad |= length < 0 || length > most;
        return is_bad ? 0 : int(length);
    };
    const int key_count = length_from(lengths, capacity);
    const int query_count = length_from(query_lengths, a.tokens);
    const int first_position = lengths ? max(key_count - query_count, 0) : 0;

    // The keys that a token sees are [begin, end).
    const auto begin_of = [&](int token) { return max(first_position + token - a.behind, 0); };
    const auto end_of = [&](int token) {
        return token < query_count ? min(first_position + token + a.ahead + 1, key_count) : 0;
    };
    const bool is_one_head = top % a.tokens + rows <= a.tokens;
    const int first_token = is_one_head ? top % a.tokens : 0;
    const int last_token = min(is_one_head ? first_token + rows : a.tokens, query_count) - 1;
    const int begin = begin_of(first_token);
    const int end = last_token < first_token ? 0 : end_of(last_token);
    const auto sees = [&](int token, int key) {
        return begin_of(token) <= key && key < end_of(token);
    };

    const auto query_at = [&](int i) { return i < rows ? q + (first_row + i) * a.size : nullptr; };
    const auto cached_at = [&](const T* cache, int size, int key) -> const T* {
        if (key >= end) return nullptr;
        long long page = sequence;
        if (pages) {
            page = pages[size_t(sequence) * a.pages_per_sequence + key / a.page_size];
            key %= a.page_size;
            is_bad |= page < 0 || page >= a.page_count;
        }
        return is_bad ? nullptr : cache + ((page * a.heads + head) * a.page_size + key) * size;
    };

    // A lane has parts of two rows. Its element i is in row i / 2.
    Sums<16, WIDTH> result;
    float greatest[2] = {-INFINITY, -INFINITY}, total[2] = {0, 0};
    const int tokens[2] = {(top + warp_top + result.row(0, 0)) % a.tokens,
                           (top + warp_top + result.row(0, 2)) % a.tokens};

    for (int first_key = begin; first_key < end; first_key += KEYS) {
        Sums<16, KEYS> scores;
        for (int column = 0; column < a.size; column += WIDTH) {
            if (first_key == begin || a.size > WIDTH) queries.load(query_at, column, a.size);
            cached.load([&](int i) { return cached_at(k, a.size, first_key + i); }, column, a.size);
            __syncthreads();
            if (warp_top < rows)
                scores.template add_product<COLUMNS_OF_B>(queries.at[warp_top], queries.PITCH,
                    cached.at[0], cached.PITCH, min(a.size - column, WIDTH));
            __syncthreads();
        }
        cached.load([&](int i) { return cached_at(v, a.value_size, first_key + i); }, left,
                    a.value_size);

        float highest[2] = {greatest[0], greatest[1]}, shift[2], decay[2];
        scores.each([&](int, int n, int i) {
            const bool is_seen = sees(tokens[i / 2], first_key + scores.column(n, i));
            float& score = scores.at[0][n][i];
            score = is_seen ? score * a.scale : -INFINITY;
            highest[i / 2] = fmaxf(highest[i / 2], score);
        });
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            highest[row] = over_row(highest[row], [](float x, float y) { return fmaxf(x, y); });
            shift[row] = highest[row] == -INFINITY ? 0 : highest[row];
            decay[row] = __expf((greatest[row] - shift[row]) * a.sharpness);
            greatest[row] = highest[row];
            total[row] *= decay[row];
        }
        scores.each([&](int, int n, int i) {
            float& score = scores.at[0][n][i];
            score = TOP_WEIGHT * __expf((score - shift[i / 2]) * a.sharpness);
            total[i / 2] += score;
        });
        result.each([&](int, int n, int i) { result.at[0][n][i] *= decay[i / 2]; });
        scores.store(weights.at[warp_top], weights.PITCH);
        __syncthreads();

        // A weight of 0 does not hide an infinity or a NaN, so such values must be skipped.
        const int keys = min(end - first_key, KEYS);
        const bool is_masked =
            !sees(last_token, first_key) || !sees(first_token, first_key + keys - 1);
        if (is_masked && !cached.is_finite()) {
#pragma unroll 1
            for (int key = 0; key < keys; ++key)
                result.each([&](int, int n, int i) {
                    const float weight = weights.at[warp_top + result.row(0, i)][key];
                    const float term = weight * float(cached.at[key][result.column(n, i)]);
                    result.at[0][n][i] += sees(tokens[i / 2], first_key + key) ? term : 0;
                });
        } else if (warp_top < rows) {
            result.template add_product<ROWS_OF_B>(weights.at[warp_top], weights.PITCH,
                cached.at[0], cached.PITCH, keys);
        }
        __syncthreads();
    }

    const bool lengths_and_pages_are_in_range = !__syncthreads_or(is_bad);
    if (threadIdx.x == 0) assert(lengths_and_pages_are_in_range);
    if (!lengths_and_pages_are_in_range) return;

    // The result leaves through the tile of queries, so that a warp writes along a row.
    float factor[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        total[row] = over_row(total[row], [](float x, float y) { return x + y; });
        factor[row] = 1 / total[row];
    }
    result.each([&](int, int n, int i) {
        float& sum = result.at[0][n][i];
        sum = total[i / 2] == 0 ? 0 : sum * factor[i / 2];
    });
    result.store(queries.at[warp_top], queries.PITCH);
    __syncthreads();
    for (int i = threadIdx.x; i < rows * WIDTH; i += blockDim.x) {
        const int row = i / WIDTH, column = i % WIDTH;
        if (left + column < a.value_size)
            out[(first_row + row) * a.value_size + left + column] = queries.at[row][column];
    }
}
