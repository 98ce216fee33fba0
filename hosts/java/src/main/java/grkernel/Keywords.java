package grkernel;

import java.util.LinkedHashMap;
import java.util.Map;

/** Python's named arguments, as the last argument of a call: {@code Keywords.of("order", "F")}. */
public final class Keywords {
    final Map<String, Object> entries;

    private Keywords(Map<String, Object> earlier, String name, Object value) {
        entries = new LinkedHashMap<>(earlier);
        entries.put(name, value);
    }

    public static Keywords of(String name, Object value) {
        return new Keywords(Map.of(), name, value);
    }

    /** These and one more. */
    public Keywords and(String name, Object value) {
        return new Keywords(entries, name, value);
    }
}
