package grkernel;

/** Source does not compile, or a binary cannot be read. */
public final class CompileException extends GrKernelException {
    private static final long serialVersionUID = 1;
    private final String log;

    CompileException(String message, String log) {
        super(message);
        this.log = log == null ? "" : log;
    }

    /** The compiler's output. */
    public String log() {
        return log;
    }
}
