# Starts and ends the runtime. A `runtime` is an environment that holds its pipes and caches.

PROTOCOL <- 1L
COMMAND <- sprintf(r"(
if [ -z "$GRKERNEL_PYTHON" ] && command -v grkernel-bridge >/dev/null; then exec grkernel-bridge %1$d; fi
exec "${GRKERNEL_PYTHON:-python3}" -P -m grkernel.bridge %1$d)", PROTOCOL)

the <- new.env(parent = emptyenv())

is_open <- function(runtime) {
  identical(runtime, the$runtime) && !is.null(runtime) && is.null(runtime$ending) && runtime$host == Sys.getpid()
}

# It starts on first use, and again after it has ended or this process was forked.
running_runtime <- function() {
  if (!is_open(the$runtime)) {
    # A fork must not close, or let the collector close, its parent's pipes.
    if (is.null(the$runtime$ending)) the$inherited <- c(the$inherited, the$runtime)
    suspendInterrupts(start_runtime())
  }
  the$runtime
}

# Why a runtime that is not open cannot be used.
refuse <- function(runtime) {
  fail("ConnectionError", if (is.null(runtime$ending)) {
    "this object belongs to another R process; create arrays and kernels in the process that uses them"
  } else {
    runtime$ending
  })
}

start_runtime <- function() {
  path <- tempfile("grkernel-", tempdir(check = TRUE))
  close(fifo(path, "w+b"))
  on.exit(unlink(path))
  runtime <- list2env(parent = emptyenv(), list(
    host = Sys.getpid(), pages = list(), page_at = new.env(), released = integer(), new_bytes = 0, newest_memory = -1
  ))
  # The shell opens the fifo before it looks for Python, so a missing one is an early end and no hang.
  runtime$requests <- pipe(paste0("exec >", shQuote(path), COMMAND), "wb")
  runtime$replies <- file(path, "rb", raw = TRUE)
  runtime$root <- new_remote(runtime, 0L)
  the$runtime <- runtime
  reg.finalizer(runtime, at_exit, onexit = TRUE)
  check_greeting(runtime)
}

check_greeting <- function(runtime) {
  greeting <- readBin(runtime$replies, "raw", 16L)
  if (length(greeting) < 16L || !identical(greeting[1:8], charToRaw("grkernel"))) {
    python <- Sys.getenv("GRKERNEL_PYTHON")
    abandon(runtime, sprintf(
      "cannot start grkernel with %s: install it with pip, or set GRKERNEL_PYTHON to a Python that has it",
      if (nzchar(python)) python else "python3"
    ))
  }
  protocol <- count_of(greeting[9:12])
  if (protocol != PROTOCOL) {
    abandon(runtime, sprintf(
      "this client speaks protocol %d, and the installed grkernel speaks %.0f; install both from the same release",
      PROTOCOL, protocol
    ))
  }
}

# After closeAllConnections(), the same number may stand for one of the user's files.
is_ours <- function(connection) identical(getConnection(connection), connection)

# Closes the pipes, which waits for the child, and gives its wait status if that is known.
end_runtime <- function(runtime, reason, is_alive = TRUE) {
  runtime$ending <- reason
  forget_pages(runtime)
  quietly <- function(action) tryCatch(suppressWarnings(action), error = function(error) NULL)
  quietly(if (is_ours(runtime$replies)) close(runtime$replies))
  if (isTRUE(quietly(is_ours(runtime$requests)))) {
    if (is_alive) quietly(write_frame(runtime, frame("Q", raw()))) # A fork may hold the pipe open.
    quietly(close(runtime$requests))
  }
}

abandon <- function(runtime, reason) {
  end_runtime(runtime, reason)
  refuse(runtime)
}

died <- function(runtime) {
  status <- end_runtime(runtime, "ended", is_alive = FALSE)
  how <- if (is.null(status) || status < 0L) {
    ""
  } else if (status %% 128L != 0L) {
    paste(" with signal", status %% 128L)
  } else {
    paste(" with status", status %/% 256L)
  }
  runtime$ending <- paste0("the grkernel runtime has ended", how, ", and its arrays and kernels with it")
  allowInterrupts(Sys.sleep(0)) # If Ctrl-C has ended it, the interrupt belongs to this call.
  refuse(runtime)
}

close_runtime <- function() {
  if (is_open(the$runtime)) {
    end_runtime(the$runtime, "the grkernel runtime has been closed, and its arrays and kernels with it")
  }
  invisible()
}

at_exit <- function(runtime) {
  if (!is_open(runtime)) return()
  # On a GPU, a fault in a script's last launch would go unreported.
  has_failed <- isTRUE(the$is_script) && inherits(try(CU$synchronize()), "try-error")
  close_runtime()
  if (has_failed) quit("no", status = 1L, runLast = FALSE)
}

.onUnload <- function(path) close_runtime()
