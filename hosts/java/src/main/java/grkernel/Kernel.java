package grkernel;

import java.util.Arrays;
import java.util.List;

/** {@code kernel.configure(grid, block).launch(arguments)} launches. */
public final class Kernel extends Remote {
    /** A kernel with its grid and block. It can be used again. */
    public interface Launcher {
        void launch(Object... arguments);
    }

    Kernel(Connection connection, int handle) {
        super(connection, handle);
    }

    /**
     * Each size is a number or an int[]; shared bytes, a stream and {@link Keywords} may follow.
     * The launch checks them.
     */
    public Launcher configure(Object grid, Object block, Object... more) {
        Object[] configuration = new Object[2 + more.length];
        configuration[0] = sizes(grid);
        configuration[1] = sizes(block);
        System.arraycopy(more, 0, configuration, 2, more.length);
        List<Object> list = Arrays.asList(configuration);
        return arguments -> connection.request('L', this, list, arguments);
    }

    /** A launcher that covers this many threads, in one to three dimensions. */
    public Launcher over(long... threads) {
        return ((Remote) invoke("over", threads.length == 1 ? threads[0] : sizes(threads)))::call;
    }

    private static Object sizes(Object sizes) {
        if (sizes instanceof int[] each) return Arrays.stream(each).boxed().toList();
        return sizes instanceof long[] each ? Arrays.stream(each).boxed().toList() : sizes;
    }
}
