package grkernel;

/** A name or signature is malformed, or disagrees with the kernel. */
public final class SignatureException extends GrKernelException {
    private static final long serialVersionUID = 1;

    SignatureException(String message) {
        super(message);
    }
}
