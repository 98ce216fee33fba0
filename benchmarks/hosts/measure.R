# __init__.py says what is measured. The copies are of doubles, which R holds as they are.
library(grkernel)

time <- function(name, count, action) {
  start <- Sys.time()
  action()
  cat(name, as.numeric(Sys.time() - start, units = "secs") / count, "\n")
}

CALLS <- 1000
ELEMENTS <- 1e6
path <- tempfile()
close(fifo(path, "w+b"))
echo_in <- pipe(paste("exec cat >", shQuote(path)), "wb")
echo_out <- file(path, "rb", raw = TRUE)
sink <- pipe("cat >/dev/null", "wb")
source <- pipe("cat /dev/zero 2>/dev/null", "rb")
message <- raw(32)
put <- CU$buildkernel("__global__ void put(int* a, int i) { a[0] = i; }")
target <- CU$DeviceArray("int", 1)
elements <- CU$DeviceArray("float", ELEMENTS)
data <- rep(1, 2^23)
bulk <- CU$DeviceArray("double", length(data))

for (round in 1:3) {
  time("round_trip", CALLS, function() {
    for (i in 1:CALLS) {
      writeBin(message, echo_in)
      flush(echo_in)
      readBin(echo_out, "raw", 32L)
    }
  })
  time("launch", CALLS, function() for (i in 1:CALLS) put(1, 1)(target, i))
  time("pipe_in", 1, function() writeBin(data, sink))
  time("copy_in", 1, function() bulk$copyFrom(data))
  time("pipe_out", 1, function() readBin(source, "double", length(data)))
  time("copy_out", 1, function() copied <<- as.vector(bulk))
  stopifnot(identical(copied, data))
}
# Once, since it takes seconds.
time("element", 2 * ELEMENTS, function() {
  for (i in 1:ELEMENTS) elements[i] <- i
  CU$synchronize()
  sum <- 0
  for (i in 1:ELEMENTS) sum <- sum + elements[i]
  stopifnot(sum == ELEMENTS * (ELEMENTS + 1) / 2, target[1] == CALLS)
})
close_runtime()
for (connection in list(echo_in, echo_out, sink, source)) close(connection)
