package grkernel;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.Array;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** A frame's body, as Java values. {@code first} is the request's first value. */
record Decoder(ByteBuffer body, Object first, Handles handles) {
    Object next() {
        return value(0);
    }

    private Object value(int depth) {
        if (depth > 2 * Encoder.MAX_DEPTH) throw new IllegalStateException("its values are nested too deeply");
        char tag = (char) body.get();
        return switch (tag) {
            case 'N' -> null;
            case 'S' -> first;
            case 'T', 'F' -> tag == 'T';
            case 'i' -> body.getLong();
            case 'n' -> narrowed(new BigInteger(text()));
            case 'd' -> body.getDouble();
            case 'c' -> new double[] {body.getDouble(), body.getDouble()};
            case 's' -> text();
            case 'l' -> list(depth + 1);
            case 'm' -> map(depth + 1);
            case 'a' -> hostArray(depth + 1);
            case 'o' -> handles.object((List<?>) value(depth + 1));
            case 'v' -> handles.array((List<?>) value(depth + 1));
            default -> throw new IllegalStateException("there is no value with the tag " + tag);
        };
    }

    private static Object narrowed(BigInteger whole) {
        return whole.bitLength() < Long.SIZE ? (Object) whole.longValue() : whole;
    }

    private int count() {
        int count = body.getInt();
        if (count < 0 || count > body.remaining()) throw new IllegalStateException("it ends in the middle of a value");
        return count;
    }

    private String text() {
        byte[] encoded = new byte[count()];
        body.get(encoded);
        return new String(encoded, UTF_8);
    }

    private List<Object> list(int depth) {
        var items = new ArrayList<Object>();
        for (int left = count(); left > 0; left--) items.add(value(depth));
        return items;
    }

    private Map<String, Object> map(int depth) {
        var entries = new LinkedHashMap<String, Object>();
        for (int left = count(); left > 0; left--) entries.put((String) value(depth), value(depth));
        return entries;
    }

    /** Flat, in the order in which it comes. */
    private Object hostArray(int depth) {
        var type = ElementType.named((String) value(depth));
        value(depth); // its order
        value(depth); // its shape
        int size = count();
        Object values = Array.newInstance(type.carrier, size / type.bytes);
        new HostArray(values, type, false).get(body, 0, size);
        body.position(body.position() + size);
        return values;
    }
}
