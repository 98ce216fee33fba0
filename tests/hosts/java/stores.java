// ../test_stores.py says what this does.
import grkernel.*;
import java.math.BigInteger;
import java.nio.file.Files;
import java.nio.file.Path;

class Stores {
    static Object written(Object value) {
        if (value instanceof Double real) return "%016x".formatted(Double.doubleToRawLongBits(real));
        return value instanceof Boolean flag ? (Object) (flag ? 1 : 0) : value;
    }

    static Object parsed(String kind, String text) {
        if (kind.equals("d")) return Double.longBitsToDouble(Long.parseUnsignedLong(text, 16));
        var whole = new BigInteger(text);
        return whole.bitLength() < 64 ? (Object) whole.longValue() : whole;
    }

    public static void main(String[] arguments) throws Exception {
        try (var cu = GrKernel.start()) {
            for (String line : Files.readAllLines(Path.of("stores.txt"))) {
                String[] words = line.split(" ");
                try (var array = cu.deviceArray(words[0], 3)) {
                    array.set(1, parsed(words[1], words[2]));
                    Object cached = array.get(1);
                    cu.synchronize();
                    System.out.println(written(cached) + " " + written(array.get(1)));
                } catch (ArgumentException error) {
                    System.out.println("refused");
                }
            }
        }
    }
}
