package grkernel;

import java.lang.ref.Cleaner;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/** Makes objects for new handles, and gathers those of the objects that are closed or collected. */
final class Handles {
    private static final Cleaner CLEANER = Cleaner.create();
    private static final long COLLECTION_BYTES = 256 << 20;

    private final Connection connection;
    private final Queue<Integer> released = new ConcurrentLinkedQueue<>();
    private long newBytes;
    private long newestMemory = -1;
    Remote root;

    Handles(Connection connection) {
        this.connection = connection;
    }

    Remote object(List<?> description) {
        int handle = ((Long) description.get(0)).intValue();
        if (handle == 0) return root;
        boolean isKernel = ((String) description.get(2)).contains("k");
        return watched(isKernel ? new Kernel(connection, handle) : new Remote(connection, handle));
    }

    Remote array(List<?> description) {
        var layout = Layout.of(description);
        if (layout.type() == null || layout.memory() > newestMemory) { // Views take no room.
            newBytes += layout.size() * (layout.type() == null ? 8 : layout.type().bytes);
            newestMemory = Math.max(newestMemory, layout.memory());
        }
        return watched(new DeviceArray(connection, ((Long) description.get(0)).intValue(), layout));
    }

    private Remote watched(Remote object) {
        Queue<Integer> queue = released;
        int handle = object.handle;
        object.release = CLEANER.register(object, () -> queue.add(handle));
        return object;
    }

    List<Integer> takeReleased(int limit) {
        if (newBytes >= COLLECTION_BYTES) { // The collector cannot see how large the arrays are.
            newBytes = 0;
            System.gc();
        }
        if (released.isEmpty()) return List.of();
        var taken = new ArrayList<Integer>();
        while (taken.size() < limit && !released.isEmpty()) taken.add(released.remove());
        return taken;
    }
}
