package grkernel;

import java.lang.ref.Cleaner;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;

/**
 * One of the runtime's objects, whose members have their Python names. A result is null, a Boolean,
 * a Long (a BigInteger where that is too small), a Double, a String, a List, a Map, a primitive
 * array or a Remote.
 */
public class Remote implements AutoCloseable {
    final Connection connection;
    final int handle;
    Cleaner.Cleanable release;
    boolean isClosed;

    Remote(Connection connection, int handle) {
        this.connection = connection;
        this.handle = handle;
    }

    /** The member's value. */
    public Object get(String name) {
        return connection.request('G', this, Objects.requireNonNull(name));
    }

    /** A member that is an object itself, such as a namespace. */
    public Remote member(String name) {
        return expect(Remote.class, get(name));
    }

    /** Calls the member. */
    public Object invoke(String name, Object... arguments) {
        return connection.request('I', this, Objects.requireNonNull(name), arguments);
    }

    /** Calls this object. */
    public Object call(Object... arguments) {
        return connection.request('C', this, null, arguments);
    }

    /** Python's {@code object[key]}; a List is a tuple of indices. */
    public Object item(Object key) {
        return connection.request('O', "item", this, new Object[] {key});
    }

    /** Python's {@code list(object)}. */
    public List<?> items() {
        return (List<?>) operate("items");
    }

    /** Runs the block as Python's {@code with} does, and gives it and returns the value after {@code as}. */
    public Remote use(Consumer<Remote> block) {
        synchronized (connection) { // The runtime has one current device, stream and capture for all threads.
            Remote entered = operate("enter") instanceof Remote object ? object : this;
            boolean hasFailed = true;
            try {
                block.accept(entered);
                hasFailed = false;
                return entered;
            } finally {
                if (connection.child.isOpen()) operate("leave", hasFailed);
            }
        }
    }

    /** Gives the object up now, as the collector would later. An array's memory goes with its last view. */
    @Override
    public void close() {
        synchronized (connection) {
            if (release == null || isClosed) return;
            isClosed = true;
            release.clean();
            if (connection.child.isOpen()) connection.sendReleases();
        }
    }

    @Override
    public String toString() {
        return isClosed || !connection.child.isOpen() ? "a closed object" : (String) operate("text");
    }

    Object operate(String name, Object... operands) {
        return connection.request('O', name, this, operands);
    }

    static <T> T expect(Class<T> type, Object result) {
        if (type.isInstance(result)) return type.cast(result);
        throw new ArgumentException("expected a " + type.getSimpleName() + ", but the result is " + result);
    }
}
