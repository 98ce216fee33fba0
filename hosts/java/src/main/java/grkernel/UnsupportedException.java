package grkernel;

/** Valid CUDA that this device or this version cannot serve. */
public final class UnsupportedException extends GrKernelException {
    private static final long serialVersionUID = 1;

    UnsupportedException(String message) {
        super(message);
    }
}
