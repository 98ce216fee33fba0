package grkernel;

import java.lang.reflect.Array;
import java.nio.ByteBuffer;

/** A primitive array, taken as elements of {@code type}. A call may change it if {@code isLent}. */
record HostArray(Object values, ElementType type, boolean isLent) {
    int length() {
        return Array.getLength(values);
    }

    /** Copies a part to the buffer's position, which stays. */
    void put(ByteBuffer buffer, long firstByte, int size) {
        int from = (int) (firstByte / type.bytes);
        int count = size / type.bytes;
        switch (type) {
            case INT8, UINT8 -> buffer.duplicate().put((byte[]) values, from, count);
            case INT16, UINT16 -> buffer.asShortBuffer().put((short[]) values, from, count);
            case INT32, UINT32 -> buffer.asIntBuffer().put((int[]) values, from, count);
            case INT64, UINT64 -> buffer.asLongBuffer().put((long[]) values, from, count);
            case FLOAT32 -> buffer.asFloatBuffer().put((float[]) values, from, count);
            case FLOAT64 -> buffer.asDoubleBuffer().put((double[]) values, from, count);
            case BOOL -> {
                boolean[] flags = (boolean[]) values;
                for (int i = 0; i < count; i++) buffer.put(buffer.position() + i, (byte) (flags[from + i] ? 1 : 0));
            }
        }
    }

    /** Copies a part from the buffer's position, which stays. */
    void get(ByteBuffer buffer, long firstByte, int size) {
        int from = (int) (firstByte / type.bytes);
        int count = size / type.bytes;
        switch (type) {
            case INT8, UINT8 -> buffer.duplicate().get((byte[]) values, from, count);
            case INT16, UINT16 -> buffer.asShortBuffer().get((short[]) values, from, count);
            case INT32, UINT32 -> buffer.asIntBuffer().get((int[]) values, from, count);
            case INT64, UINT64 -> buffer.asLongBuffer().get((long[]) values, from, count);
            case FLOAT32 -> buffer.asFloatBuffer().get((float[]) values, from, count);
            case FLOAT64 -> buffer.asDoubleBuffer().get((double[]) values, from, count);
            case BOOL -> {
                for (int i = 0; i < count; i++) ((boolean[]) values)[from + i] = buffer.get(buffer.position() + i) != 0;
            }
        }
    }

    void update(ByteBuffer contents) {
        get(contents, 0, contents.remaining());
    }
}
