// A translation of ../scenario.py.
import static java.nio.charset.StandardCharsets.UTF_8;

import grkernel.*;
import java.io.PrintStream;
import java.math.BigInteger;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.stream.IntStream;
import sun.misc.Signal;

class Scenario {
    static final int MANY = 300_000;
    static GrKernel cu;
    static String source;

    static void show(String label, long... values) {
        System.out.print(label);
        for (long value : values) System.out.print(" " + value);
        System.out.println();
    }

    static void refused(Runnable action, boolean withMessage) {
        try {
            action.run();
            System.out.println("no error");
        } catch (GrKernelException | IndexOutOfBoundsException error) {
            String name = error.getClass().getSimpleName().replaceAll("(OutOfBounds)?Exception", "Error");
            System.out.println(name.replace("FaultError", "Fault") + (withMessage ? ": " + error.getMessage() : ""));
        }
    }

    static void refused(Runnable action) {
        refused(action, true);
    }

    static void conformance() {
        Kernel inc = cu.buildKernel(source, "inc", "pointer, sint32");
        DeviceArray a = cu.deviceArray("int", 100);
        for (int i = 0; i < a.length(); i++) a.set(i, i);
        inc.configure(1, 128).launch(a, 100);
        long sum = 0;
        for (Object element : a) sum += (Long) element;
        show("sum", sum);

        a.set(0, -7);
        inc.configure(1, 128).launch(a, 100);
        a.set(1, a.getInt(0));
        inc.configure(1, 128).launch(a, 100);
        show("launches", a.getInt(0), a.getInt(1), a.getInt(2), (Long) inc.get("launchCount"));

        DeviceArray view = a.slice(2, 9, 3);
        view.set(1, 500);
        a.set(8, 800);
        show("view", view.length(), view.getInt(0), view.getInt(1), view.getInt(2), a.getInt(5));

        Kernel number = cu.buildKernel(source, "number");
        for (var matrix : List.of((DeviceArray) cu.eval("float[2][3]"), cu.deviceArray("float", "F", 2, 3))) {
            matrix.row(1).set(0, 100.5);
            number.configure(1, new int[] {3, 2}).launch(matrix, 0.5);
            show(matrix.get("order").equals("C") ? "rows" : "columns",
                IntStream.range(0, 6).mapToLong(i -> (long) (2 * matrix.row(i / 3).getFloat(i % 3))).toArray());
        }

        DeviceArray wide = cu.deviceArray("long", 2);
        wide.set(0, Long.MAX_VALUE);
        cu.buildKernel(source, "add_wide").configure(1, 1).launch(wide, -9007199254740993L, new BigInteger("18446744073709551613"));
        show("wide", wide.getLong(0), wide.getLong(1));

        DeviceArray many = cu.deviceArray("int", MANY);
        many.set(5, 1);
        many.copyFrom(IntStream.range(0, MANY).toArray());
        for (int i = 0; i < MANY; i += 4099) many.set(i, many.getInt(i) + 1);
        inc.over(MANY).launch(many, MANY);
        many.set(MANY - 1, 0);
        int[] copied = many.copyTo(new int[MANY]);
        show("copies", many.getInt(5), copied[4099], copied[MANY - 1], Arrays.stream(copied).asLongStream().sum());

        Kernel say = cu.buildKernel(source, "say");
        System.out.println("host 1");
        say.configure(1, 1).launch(2);
        cu.synchronize();
        System.out.println("host 3");
        show(", result", (Long) cu.bind("./host.so", "twice(n: sint32): sint32").call(4));

        cu.bindKernel("inc.cubin", "inc(a: inout pointer sint32, n: sint32)").configure(1, 1).launch(a, 1);
        cu.bindAll("mine", "inc.cubin", "inc.nidl");
        ((Kernel) cu.member("mine").get("inc")).configure(1, 1).launch(a, 1);
        show("bound", a.getInt(0));

        DeviceArray alpha = cu.array(new float[] {2}), x = cu.array(new float[] {3, 4}), y = cu.array(new float[] {0, 10});
        cu.member("BLAS").invoke("cublasSaxpy", 2, alpha, x, 1, y, 1);
        show("saxpy", y.getLong(0), y.getLong(1));

        Remote device = cu.getDevice(0);
        show("devices", cu.getDevices().isEmpty() ? 0 : 1, (Long) device.get("id"), (Long) device.member("properties").get("warpSize"));

        cu.buildKernel(source, "inc", "pointer, uint64");
        refused(() -> a.set(3, 2147483648L));
        refused(() -> a.set(3, 0.5));
        refused(() -> x.set(0, 1e39));
        show("unchanged", a.getInt(3), x.getLong(0));
        refused(() -> a.get(100), false);
        refused(() -> inc.configure(1, 2048).launch(a, 100));
        refused(() -> number.configure(1, 1).launch(a, 0.5));
        refused(() -> cu.buildKernel(source, "inc(a: pointer sint32"));
        refused(() -> cu.buildKernel("__global__ void f() { é; }"));
        a.set(0, 1);
        a.free();
        refused(() -> view.set(0, 1));
        refused(() -> {
            inc.configure(1, 1).launch(null, 1);
            cu.synchronize();
        }, false);
    }

    static void start() {
        show("started", cu.deviceArray("int", 3).length());
    }

    static void spin() {
        Signal.handle(new Signal("INT"), signal -> {});
        Kernel kernel = cu.buildKernel(source, "spin");
        DeviceArray a = cu.deviceArray("int", 2);
        kernel.configure(1, 1).launch(a, 0);
        System.out.println("spinning");
        try {
            kernel.configure(1, 1).launch(a, 1);
        } catch (CancellationException error) {
            show("interrupted", a.getInt(1) != 0 ? 1 : 0);
        }
    }

    // Nothing calls the collector: the size of the arrays must be enough to rouse it.
    static void collect() throws Exception {
        start();
        System.in.read();
        for (int i = 0; i < 32; i++) cu.deviceArray("char", 64 << 20).set(0, 1);
        cu.synchronize();
        System.out.println("collected");
        System.in.read();
    }

    public static void main(String[] arguments) throws Exception {
        System.setOut(new PrintStream(System.out, true, UTF_8));
        source = Files.readString(Path.of("kernels.cu"));
        try (var started = GrKernel.start()) {
            cu = started;
            switch (arguments[0]) {
                case "conformance" -> conformance();
                case "start" -> start();
                case "crash" -> cu.bind("./host.so", "crash(): void").call();
                case "spin" -> spin();
                default -> collect();
            }
        } catch (ConnectionException error) {
            System.out.println("ConnectionError: " + error.getMessage());
            System.exit(3);
        }
    }
}
