package grkernel;

import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;

/**
 * A running runtime, and its {@code CU} namespace. Threads may share it. Functions that have no
 * method here are reached with {@link #invoke}.
 */
public final class GrKernel extends Remote {
    private GrKernel(String python) {
        super(new Connection(python), 0);
        connection.handles.root = this;
    }

    /** Starts a runtime, with the Python that the environment names. */
    public static GrKernel start() {
        return new GrKernel(null);
    }

    public static GrKernel start(Path python) {
        return new GrKernel(python.toString());
    }

    /** Evaluates a grCUDA expression, such as {@code float[28][28]}. */
    public Remote eval(String expression) {
        return expect(Remote.class, invoke("eval", expression));
    }

    /** From source text or a Path. A name, parameters and {@link Keywords} may follow. */
    public Kernel buildKernel(Object source, Object... more) {
        return (Kernel) invoke("buildkernel", joined(source, more));
    }

    /** From the file of a binary or of PTX. A name or a signature may follow. */
    public Kernel bindKernel(Object file, Object... more) {
        return (Kernel) invoke("bindkernel", joined(file, more));
    }

    /** A C function of a library, to {@link #call}. */
    public Remote bind(Object library, Object... signature) {
        return (Remote) invoke("bind", joined(library, signature));
    }

    /** Binds all that a NIDL file declares, and returns the namespace. */
    public Remote bindAll(String namespace, Object file, Object nidlFile) {
        return (Remote) invoke("bindall", namespace, file, nidlFile);
    }

    /** A zeroed array, in row-major order. */
    public DeviceArray deviceArray(String type, long... shape) {
        return deviceArray(type, "C", shape);
    }

    /** {@code order} is "C" or "F". */
    public DeviceArray deviceArray(String type, String order, long... shape) {
        return (DeviceArray) invoke("DeviceArray", type, Arrays.stream(shape).boxed().toList(), order);
    }

    /** A copy of a primitive array, or of nested arrays or Lists. */
    public DeviceArray array(Object data) {
        ElementType type = ElementType.of(data);
        if (type == null) return (DeviceArray) invoke("array", data);
        return deviceArray(type.dtype(), new HostArray(data, type, false).length()).copyFrom(data);
    }

    public List<Remote> getDevices() {
        return ((List<?>) invoke("getdevices")).stream().map(Remote.class::cast).toList();
    }

    public Remote getDevice(int index) {
        return (Remote) invoke("getdevice", index);
    }

    /** Waits for all work on the current device. */
    public void synchronize() {
        invoke("synchronize");
    }

    /** Ends the runtime, and its arrays and kernels with it, even in the middle of another thread's call. */
    @Override
    public void close() {
        connection.child.close("the grkernel runtime has been closed, and its arrays and kernels with it");
    }

    private static Object[] joined(Object first, Object[] rest) {
        return Stream.concat(Stream.of(first), Arrays.stream(rest)).toArray();
    }
}
