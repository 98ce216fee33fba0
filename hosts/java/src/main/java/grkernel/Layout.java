package grkernel;

import java.util.Arrays;
import java.util.List;

/** Where an array's elements lie. {@code type} is null where only Python can find them. */
record Layout(
    String dtype, ElementType type, long[] shape, String order,
    long memory, long offset, long[] strides, boolean isDense
) {
    static Layout of(List<?> description) {
        String dtype = (String) description.get(1);
        Long memory = (Long) description.get(4);
        return new Layout(
            dtype, memory == null ? null : ElementType.named(dtype), longs(description.get(2)),
            (String) description.get(3), memory == null ? -1 : memory, (Long) description.get(5),
            longs(description.get(6)), (Boolean) description.get(7));
    }

    static long[] longs(Object list) {
        return ((List<?>) list).stream().mapToLong(Long.class::cast).toArray();
    }

    long size() {
        return Arrays.stream(shape).reduce(1, Math::multiplyExact);
    }

    boolean holds(long index) {
        return shape.length > 0 && index >= 0 && index < shape[0];
    }

    /** The byte at which an element of a one-dimensional array lies in the memory, or -1. */
    long start(long index) {
        return type != null && shape.length == 1 && holds(index) ? (offset + index * strides[0]) * type.bytes : -1;
    }

    Layout row(long index) {
        return new Layout(
            dtype, type, Arrays.copyOfRange(shape, 1, shape.length), order, memory, offset + index * strides[0],
            Arrays.copyOfRange(strides, 1, strides.length), isDense && order.equals("C"));
    }
}
