package grkernel;

/** The runtime is missing, broken or gone. */
public final class ConnectionException extends GrKernelException {
    private static final long serialVersionUID = 1;

    ConnectionException(String message) {
        super(message);
    }
}
