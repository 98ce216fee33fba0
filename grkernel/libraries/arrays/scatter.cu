// Stores through masks and at index arrays.
#include "common.cuh"

struct Places {
    Size mask, value, target;
};

template <int RANK> struct Strides {
    Places start;
    struct { Size extent, mask, value, target; } axes[RANK];
};

// It touches no other element, so threads may store through masks that are disjoint.
template <class T, int RANK>
__global__ void fill_where(Strides<RANK> strides, Size size, const bool* mask, const T* value,
                           T* target)
{
    Size rest = thread_index();
    if (rest >= size) return;
    Places at = strides.start;
#pragma unroll
    for (int k = 0; k < RANK; ++k) {
        const auto axis = strides.axes[k];
        const Size i = k == RANK - 1 ? rest : rest % axis.extent;
        rest /= axis.extent;
        at = {at.mask + i * axis.mask, at.value + i * axis.value, at.target + i * axis.target};
    }
    if (mask[at.mask]) target[at.target] = value[at.value];
}

// In the rest, element (i, j) of `values` goes to `target[rows[i] + columns[j]]`.

// Integers give the same sum in any order.
template <class T>
__global__ void add_at(const Size* rows, Size height, const Size* columns, Size width,
                       const T* values, T* target)
{
    const Size at = thread_index(), i = at / width, j = at % width;
    if (i < height) atomicAdd(&target[rows[i] + columns[j]], values[at]);
}

// For the next two the rows have been sorted stably, so that repeats are neighbours. As in NumPy,
// the last of them wins.
template <class T>
__global__ void assign_at(const Size* rows, Size height, const Size* columns, Size width,
                          const T* values, T* target)
{
    const Size at = thread_index(), i = at / width, j = at % width;
    if (i >= height) return;
    const Size row = rows[i];
    if (i + 1 == height || rows[i + 1] != row)
        target[row + columns[j]] = values[at];
}

#ifdef COMBINED  // an expression of `a` and `b`
// The thread of the first repeat combines them all in order, and so rounds as NumPy does.
template <class T, class Value>
__global__ void combine_at(const Size* rows, Size height, const Size* columns, Size width,
                           const Value* values, T* target)
{
    const Size at = thread_index(), first = at / width, j = at % width;
    if (first >= height) return;
    const Size row = rows[first];
    if (first > 0 && rows[first - 1] == row) return;
    T& element = target[row + columns[j]];
    T total = element;
    for (Size i = first; i < height && rows[i] == row; ++i) {
        const Value a = widened(total), b = values[i * width + j];
        total = Narrow<T>::from(Value(COMBINED));
    }
    element = total;
}
#endif
