package grkernel;

/** A value does not fit its parameter or element, or an object has been freed or closed. */
public final class ArgumentException extends GrKernelException {
    private static final long serialVersionUID = 1;

    ArgumentException(String message) {
        super(message);
    }
}
