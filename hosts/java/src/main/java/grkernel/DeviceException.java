package grkernel;

import java.util.OptionalInt;

/** A device is missing or failed. */
public final class DeviceException extends GrKernelException {
    private static final long serialVersionUID = 1;
    private final Long code;

    DeviceException(String message, Long code) {
        super(message);
        this.code = code;
    }

    /** The driver's status, where it gave one. */
    public OptionalInt code() {
        return code == null ? OptionalInt.empty() : OptionalInt.of(code.intValue());
    }
}
