# A translation of ../scenario.py.
library(grkernel)

SOURCE <- paste0(readLines("kernels.cu"), "\n", collapse = "")
MANY <- 300000

show <- function(label, ...) {
  values <- unlist(lapply(list(...), function(value) big_integer(if (is.logical(value)) +value else value)))
  cat(paste(c(label, values), collapse = " "), "\n", sep = "")
}

refused <- function(action, with_message = TRUE) {
  writeLines(tryCatch({ action; "no error" }, grkernel_error = function(error) {
    paste0(sub("grkernel_", "", class(error)[1]), if (with_message) paste0(": ", conditionMessage(error)))
  }))
}

conformance <- function() {
  inc <- CU$buildkernel(SOURCE, "inc", "pointer, sint32")
  a <- CU$DeviceArray("int", 100)
  for (i in seq_len(length(a))) a[i] <- i - 1
  inc(1, 128)(a, 100)
  show("sum", sum(a))

  a[1] <- -7
  inc(1, 128)(a, 100)
  a[2] <- a[1]
  inc(1, 128)(a, 100)
  show("launches", a[1], a[2], a[3], inc$launchCount)

  view <- device_view(a, c(3, 6, 9))
  view[2] <- 500
  a[9] <- 800
  show("view", length(view), view[], a[6])

  number <- CU$buildkernel(SOURCE, "number")
  matrices <- list(rows = CU$eval("float[2][3]"), columns = CU$DeviceArray("float", 2, 3, "F"))
  for (label in names(matrices)) {
    matrix <- matrices[[label]]
    matrix[2, 1] <- 100.5
    number(1, c(3, 2))(matrix, 0.5)
    show(label, 2 * matrix[1, ], 2 * matrix[2, 1], 2 * matrix[2, 2:3])
  }

  wide <- CU$DeviceArray("long", 2)
  wide[1] <- big_integer("9223372036854775807")
  CU$buildkernel(SOURCE, "add_wide")(1, 1)(wide, big_integer("-9007199254740993"), big_integer("18446744073709551613"))
  show("wide", wide[1], wide[][2])

  many <- CU$DeviceArray("int", MANY)
  many[6] <- 1
  many$copyFrom(0:(MANY - 1))
  for (i in seq(1, MANY, 4099)) many[i] <- many[i] + 1
  inc$over(MANY)(many, MANY)
  many[MANY] <- 0
  copied <- as.vector(many)
  show("copies", many[6], copied[4100], copied[MANY], sum(as.numeric(copied)))

  say <- CU$buildkernel(SOURCE, "say")
  cat("host 1\n")
  say(1, 1)(2)
  CU$synchronize()
  cat("host 3\n")
  show(", result", CU$bind("./host.so", "twice(n: sint32): sint32")(4))

  CU$bindkernel("inc.cubin", "inc(a: inout pointer sint32, n: sint32)")(1, 1)(a, 1)
  CU$bindall("mine", "inc.cubin", "inc.nidl")
  CU$mine$inc(1, 1)(a, 1)
  show("bound", a[1])

  alpha <- as_device_array(2, "float")
  x <- as_device_array(c(3, 4), "float")
  y <- as_device_array(c(0, 10), "float")
  CU$BLAS$cublasSaxpy(2, alpha, x, 1, y, 1)
  show("saxpy", y[])

  device <- CU$getdevice(0)
  show("devices", length(CU$getdevices()) > 0, device$id, device$properties$warpSize)

  CU$buildkernel(SOURCE, "inc", "pointer, uint64")
  refused(a[4] <- 2147483648)
  refused(a[4] <- 0.5)
  refused(x[1] <- 1e39)
  show("unchanged", a[4], x[1])
  refused(a[101], with_message = FALSE)
  refused(inc(1, 2048)(a, 100))
  refused(number(1, 1)(a, 0.5))
  refused(CU$buildkernel(SOURCE, "inc(a: pointer sint32"))
  refused(CU$buildkernel("__global__ void f() { \u00e9; }"))
  a[1] <- 1
  a$free()
  refused(view[1] <- 1)
  refused({ inc(1, 1)(NULL, 1); CU$synchronize() }, with_message = FALSE)
}

start <- function() show("started", length(CU$DeviceArray("int", 3)))

crash <- function() CU$bind("./host.so", "crash(): void")()

spin <- function() {
  kernel <- CU$buildkernel(SOURCE, "spin")
  a <- CU$DeviceArray("int", 2)
  kernel(1, 1)(a, 0)
  cat("spinning\n")
  tryCatch(kernel(1, 1)(a, 1), interrupt = function(condition) show("interrupted", a[2] != 0))
}

# Nothing calls the collector: the size of the arrays must be enough to rouse it.
collect <- function() {
  input <- file("stdin", "r")
  start()
  readLines(input, 1)
  for (i in 1:32) {
    array <- CU$DeviceArray("char", 2^26)
    array[1] <- 1
  }
  CU$synchronize()
  cat("collected\n")
  readLines(input, 1)
}

invisible(tryCatch(get(commandArgs(TRUE))(), grkernel_ConnectionError = function(error) {
  cat("ConnectionError: ", conditionMessage(error), "\n", sep = "")
  quit(status = 3)
}))
