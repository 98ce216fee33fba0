package grkernel;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.util.concurrent.TimeUnit;

/** Starts the runtime, and moves bytes to and from it. */
final class Child {
    private static final int PROTOCOL = 1;
    private static final String COMMAND = """
        if [ -z "$GRKERNEL_PYTHON" ] && command -v grkernel-bridge >/dev/null; then exec grkernel-bridge %1$s; fi
        exec "${GRKERNEL_PYTHON:-python3}" -P -m grkernel.bridge %1$s
        """.formatted(PROTOCOL);
    private static final long WATCH_MILLISECONDS = 100;

    private final Process process;
    private final OutputStream requests;
    private final InputStream replies;
    /** Why it cannot be used any more, or null. */
    private volatile String ending;
    /** The thread that waits for a reply, or null. */
    volatile Thread waiting;

    /** With a null {@code python}, the environment says which. */
    Child(String python) {
        var builder = new ProcessBuilder("/bin/sh", "-c", COMMAND).redirectError(ProcessBuilder.Redirect.INHERIT);
        if (python != null) builder.environment().put("GRKERNEL_PYTHON", python);
        try {
            process = builder.start();
        } catch (IOException error) {
            throw new ConnectionException("cannot start grkernel: " + error.getMessage());
        }
        requests = process.getOutputStream();
        replies = process.getInputStream();
        checkGreeting(builder.environment().getOrDefault("GRKERNEL_PYTHON", ""));
        var watcher = new Thread(this::passInterruptsOn, "grkernel-interrupts");
        watcher.setDaemon(true);
        watcher.start();
    }

    private void checkGreeting(String python) {
        byte[] greeting;
        try {
            greeting = replies.readNBytes(16);
        } catch (IOException error) {
            greeting = new byte[0];
        }
        if (greeting.length < 16 || !new String(greeting, 0, 8, ISO_8859_1).equals("grkernel")) {
            throw close("cannot start grkernel with " + (python.isEmpty() ? "python3" : python)
                + ": install it with pip, or set GRKERNEL_PYTHON to a Python that has it");
        }
        int protocol = ByteBuffer.wrap(greeting).order(LITTLE_ENDIAN).getInt(8);
        if (protocol != PROTOCOL) {
            throw close("this client speaks protocol " + PROTOCOL + ", and the installed grkernel speaks "
                + protocol + "; install both from the same release");
        }
    }

    /** A read from a pipe does not notice {@link Thread#interrupt}, so this looks for it. */
    private void passInterruptsOn() {
        try {
            while (!process.waitFor(WATCH_MILLISECONDS, TimeUnit.MILLISECONDS)) {
                Thread thread = waiting;
                if (thread == null || !thread.isInterrupted()) continue;
                waiting = null; // A second signal would end the runtime.
                new ProcessBuilder("/bin/sh", "-c", "kill -INT " + process.pid()).start().waitFor();
            }
        } catch (InterruptedException | IOException error) {
            System.getLogger("grkernel").log(System.Logger.Level.DEBUG, "interrupts no longer stop kernels", error);
        }
    }

    boolean isOpen() {
        return ending == null;
    }

    void checkOpen() {
        if (ending != null) throw new ConnectionException(ending);
    }

    /** Sends what lies before the buffer's position. */
    void write(ByteBuffer bytes) {
        try {
            requests.write(bytes.array(), 0, bytes.position());
            requests.flush();
        } catch (IOException error) {
            throw died();
        }
    }

    /** Makes the buffer hold the next {@code size} bytes. */
    ByteBuffer read(ByteBuffer into, int size) {
        try {
            if (replies.readNBytes(into.array(), 0, size) == size) return into.clear().limit(size);
        } catch (IOException error) {
            throw died();
        }
        throw died();
    }

    private ConnectionException died() {
        String how = "";
        try {
            if (ending == null && process.waitFor(1, TimeUnit.SECONDS)) how = " with status " + process.exitValue();
        } catch (InterruptedException error) {
            Thread.currentThread().interrupt();
        }
        return close("the grkernel runtime has ended" + how + ", and its arrays and kernels with it");
    }

    /** Returns the exception that any further use throws. Any thread may call it at any time. */
    synchronized ConnectionException close(String reason) {
        if (ending == null) ending = reason;
        for (AutoCloseable pipe : new AutoCloseable[] {replies, requests}) {
            try {
                pipe.close();
            } catch (Exception error) {
                // The child has gone first.
            }
        }
        return new ConnectionException(ending);
    }
}
