package grkernel;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;

/** An error of the runtime. A bad index is an {@link IndexOutOfBoundsException} instead. */
public class GrKernelException extends RuntimeException {
    private static final long serialVersionUID = 1;

    GrKernelException(String message) {
        super(message);
    }

    /** The exception for an {@code e} frame. */
    static RuntimeException of(List<?> names, String message, Map<?, ?> details) {
        for (Object name : names) {
            RuntimeException known = switch ((String) name) {
                case "SignatureError" -> new SignatureException(message);
                case "CompileError" -> new CompileException(message, (String) details.get("log"));
                case "ArgumentError" -> new ArgumentException(message);
                case "LaunchError" -> new LaunchException(message);
                case "KernelFault" -> new KernelFaultException(message);
                case "UnsupportedError" -> new UnsupportedException(message);
                case "DeviceError" -> new DeviceException(message, (Long) details.get("code"));
                case "ProtocolError" -> new ConnectionException(message);
                case "IndexError" -> new IndexOutOfBoundsException(message);
                case "KeyboardInterrupt" -> new CancellationException(message);
                default -> null;
            };
            if (known != null) return known;
        }
        return new GrKernelException(message);
    }
}
