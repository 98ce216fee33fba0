# ../test_stores.py says what this does.
library(grkernel)

written <- function(value, dtype) {
  if (startsWith(dtype, "float")) return(paste(writeBin(value, raw(), endian = "big"), collapse = ""))
  as.character(big_integer(if (is.logical(value)) +value else value))
}

parsed <- function(kind, text) {
  if (kind == "d") return(readBin(as.raw(strtoi(substring(text, 0:7 * 2 + 1, 1:8 * 2), 16)), "double", endian = "big"))
  if (abs(as.numeric(text)) <= 2^53 - 1) as.numeric(text) else big_integer(text)
}

arrays <- list()
for (words in strsplit(readLines("stores.txt"), " ")) {
  dtype <- words[1]
  if (is.null(arrays[[dtype]])) arrays[[dtype]] <- CU$DeviceArray(dtype, 3)
  writeLines(tryCatch(grkernel_ArgumentError = function(error) "refused", {
    arrays[[dtype]][2] <- parsed(words[2], words[3])
    paste(written(arrays[[dtype]][2], dtype), written(arrays[[dtype]][][2], dtype))
  }))
}
