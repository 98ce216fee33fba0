package grkernel;

/** The device cannot run this grid, block or shared memory size. */
public final class LaunchException extends GrKernelException {
    private static final long serialVersionUID = 1;

    LaunchException(String message) {
        super(message);
    }
}
