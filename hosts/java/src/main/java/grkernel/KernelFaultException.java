package grkernel;

/** A running kernel did something illegal. */
public final class KernelFaultException extends GrKernelException {
    private static final long serialVersionUID = 1;

    KernelFaultException(String message) {
        super(message);
    }
}
