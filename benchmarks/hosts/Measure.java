// __init__.py says what is measured.
import grkernel.DeviceArray;
import grkernel.GrKernel;
import grkernel.Kernel;
import java.io.IOException;
import java.util.Arrays;

public class Measure {
    static final int CALLS = 3000;
    static final int ELEMENTS = 1_000_000;
    /** Java copies each read and write through a buffer of its size, so whole ones would be slower. */
    static final int PIECE_BYTES = 64 << 10;

    interface Action {
        void run() throws IOException;
    }

    static void time(String name, int count, Action action) throws IOException {
        long start = System.nanoTime();
        action.run();
        System.out.println(name + " " + (System.nanoTime() - start) / 1e9 / count);
    }

    static Process peer(String command) throws IOException {
        return new ProcessBuilder("sh", "-c", "exec " + command).start();
    }

    public static void main(String[] arguments) throws IOException {
        Process echo = peer("cat"), sink = peer("cat >/dev/null"), source = peer("cat /dev/zero");
        try (GrKernel cu = GrKernel.start()) {
            byte[] message = new byte[32], bytes = new byte[64 << 20];
            Kernel put = cu.buildKernel("__global__ void put(int* a, int i) { a[0] = i; }");
            DeviceArray target = cu.deviceArray("int", 1), elements = cu.deviceArray("float", ELEMENTS);
            float[] data = new float[16 << 20];
            Arrays.fill(data, 1);
            DeviceArray bulk = cu.deviceArray("float", data.length);

            for (int round = 0; round < 7; round++) {
                time("round_trip", CALLS, () -> {
                    for (int i = 0; i < CALLS; i++) {
                        echo.getOutputStream().write(message);
                        echo.getOutputStream().flush();
                        echo.getInputStream().readNBytes(message, 0, message.length);
                    }
                });
                time("launch", CALLS, () -> {
                    for (int i = 0; i < CALLS; i++) put.configure(1, 1).launch(target, i);
                });
                time("element", 2 * ELEMENTS, () -> {
                    for (int i = 0; i < ELEMENTS; i++) elements.set(i, i);
                    cu.synchronize();
                    double sum = 0;
                    for (int i = 0; i < ELEMENTS; i++) sum += elements.getFloat(i);
                    if (sum != ELEMENTS * (ELEMENTS - 1.0) / 2 || target.getInt(0) != CALLS - 1) throw new AssertionError("wrong results");
                });
                time("pipe_in", 1, () -> {
                    for (int at = 0; at < bytes.length; at += PIECE_BYTES) sink.getOutputStream().write(bytes, at, PIECE_BYTES);
                });
                time("copy_in", 1, () -> bulk.copyFrom(data));
                time("pipe_out", 1, () -> {
                    for (int at = 0; at < bytes.length; at += PIECE_BYTES) source.getInputStream().readNBytes(bytes, at, PIECE_BYTES);
                });
                data[data.length - 1] = 0;
                time("copy_out", 1, () -> bulk.copyTo(data));
                if (data[data.length - 1] != 1) throw new AssertionError("wrong copy");
            }
        }
    }
}
