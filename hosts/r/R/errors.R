# `kinds` are Python's names for the error's classes, from the most specific.
grkernel_error <- function(kinds, message, details = list()) {
  classes <- c(paste0("grkernel_", kinds), "grkernel_error", "error", "condition")
  structure(c(list(message = message, call = NULL), details), class = classes)
}

fail <- function(kind, ...) stop(grkernel_error(kind, paste0(...)))

malformed <- function(...) fail("ProtocolError", "the grkernel runtime sent a malformed frame: ", ...)
