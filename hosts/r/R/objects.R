# The runtime's objects: namespaces, functions, kernels, launchers and devices. Each has an
# attribute "remote", an environment that holds its handle.

LAUNCHERS_KEPT <- 64L
# Their vectors are sizes and not data.
TAKE_SIZES <- c("DeviceArray", "occupancy", "over", "symbol")

# The root has no runtime of its own: it stands for whichever is running.
CU <- structure(new.env(parent = emptyenv()), remote = list(), class = "grkernel_object")

eval.polyglot <- function(languageId, code) {
  if (!identical(languageId, "grcuda")) {
    fail("UnsupportedError", "eval.polyglot knows only the language 'grcuda', got ", deparse(languageId))
  }
  CU$eval(code)
}

remote_of <- function(x) {
  remote <- attr(x, "remote", exact = TRUE)
  if (is.environment(remote)) remote else running_runtime()$root
}

new_remote <- function(runtime, handle, traits = "") {
  remote <- new.env(parent = emptyenv())
  remote$runtime <- runtime
  remote$handle <- handle
  remote$traits <- strsplit(traits, "")[[1L]]
  remote$reference <- counted("h", handle, NULL)
  if (handle != 0L) reg.finalizer(remote, release)
  remote
}

release <- function(remote) {
  runtime <- remote$runtime
  runtime$released[[length(runtime$released) + 1L]] <- remote$handle
}

new_object <- function(runtime, description) {
  if (description[[1L]] == 0L) return(CU)
  remote <- new_remote(runtime, description[[1L]], description[[3L]])
  remote$class <- description[[2L]]
  object <- if ("c" %in% remote$traits) as_function(remote) else new.env(parent = emptyenv())
  remote$self <- structure(object, remote = remote, class = "grkernel_object")
}

as_function <- function(remote) {
  if ("k" %in% remote$traits) return(function(...) configure(remote, list(...)))
  function(...) call_remote(remote, if (is.null(remote$takes_sizes)) list(...) else as_sizes(list(...)))
}

as_sizes <- function(arguments) {
  lapply(arguments, function(value) if (is.numeric(value) && length(value) > 1L) as.list(unname(value)) else value)
}

# Named arguments go last. Nothing, and a launcher that returns itself, are not printed.
call_remote <- function(remote, arguments) {
  if (!is.null(names(arguments))) {
    is_named <- nzchar(names(arguments))
    arguments <- c(arguments[!is_named], list(tagged("k", arguments[is_named])))
  }
  result <- request(remote$runtime, "C", c(list(remote$self), arguments))
  if (is.null(result) || identical(attr(result, "remote", exact = TRUE), remote)) invisible(result) else result
}

configure <- function(kernel, configuration) {
  if (identical(configuration, kernel$configuration)) return(kernel$launcher)
  sizes <- as_sizes(configuration)
  if (!all(vapply(configuration, is.numeric, NA))) return(call_remote(kernel, sizes))
  numbers <- sprintf("%a", as.double(unlist(configuration)))
  key <- paste(c("at", names(configuration), lengths(configuration), numbers), collapse = " ")
  launcher <- kernel$launchers[[key]]
  if (is.null(launcher)) {
    launcher <- call_remote(kernel, sizes)
    if (length(kernel$launchers) >= LAUNCHERS_KEPT) kernel$launchers <- NULL
    kernel$launchers[[key]] <- launcher
  }
  list2env(list(configuration = configuration, launcher = launcher), kernel)
  launcher
}

member <- function(x, name) {
  remote <- remote_of(x)
  value <- remote$functions[[name]]
  if (!is.null(value)) return(value)
  value <- request(remote$runtime, "G", list(x, name))
  if (is.function(value)) {
    if (name %in% TAKE_SIZES) assign("takes_sizes", TRUE, remote_of(value))
    remote$functions <- c(remote$functions, structure(list(value), names = name))
  }
  value
}

`$.grkernel_object` <- function(x, name) member(x, name)

# `holder$array[1] <- 0` ends by assigning the array back.
`$<-.grkernel_object` <- function(x, name, value) {
  if (inherits(value, "grkernel_object") && member(x, name) == value) return(x)
  fail("ArgumentError", "cannot assign to ", name, ": grkernel's members are read-only")
}

`[[.grkernel_object` <- function(x, i, ...) {
  if (is.numeric(i)) return(operate(x, "item", resolve(i, length(x)) - 1))
  if (i %in% names(x)) member(x, i) else operate(x, "item", i)
}

names.grkernel_object <- function(x) as.character(operate(x, "members"))

.DollarNames.grkernel_object <- function(x, pattern = "") grep(pattern, names.grkernel_object(x), value = TRUE)

has_trait <- function(x, trait) trait %in% attr(x, "remote", exact = TRUE)$traits

length.grkernel_object <- function(x) if (has_trait(x, "s")) operate(x, "length") else 1L

as.list.grkernel_object <- function(x, ...) {
  if (has_trait(x, "e")) as.list(operate(x, "items")) else sapply(names(x), member, x = x, simplify = FALSE)
}

as.character.grkernel_object <- function(x, ...) operate(x, "text")

format.grkernel_object <- function(x, ...) {
  runtime <- attr(x, "remote", exact = TRUE)$runtime
  if (is.null(runtime)) return("<grkernel's CU>")
  if (is_open(runtime)) operate(x, "inspect") else "<object of an ended runtime>"
}

print.grkernel_object <- function(x, ...) {
  cat(format.grkernel_object(x), "\n", sep = "")
  invisible(x)
}

str.grkernel_object <- function(object, ...) {
  remote <- attr(object, "remote", exact = TRUE)
  cat(" grkernel", c(remote$class, remote$dtype, remote$shape), "\n")
}

Ops.grkernel_object <- function(e1, e2) {
  if (!.Generic %in% c("==", "!=")) fail("ArgumentError", .Generic, " is not defined for grkernel's objects")
  is_equal <- if (inherits(e1, "grkernel_object")) operate(e1, "equals", e2) else operate(e2, "equals", e1)
  is_equal == (.Generic == "==")
}

# Gives the value after Python's `as`, and that of the block.
run_in_scope <- function(scope, block) {
  entered <- operate(scope, "enter")
  has_failed <- TRUE
  on.exit(if (is_open(remote_of(scope)$runtime)) operate(scope, "leave", has_failed))
  results <- list(entered, block)
  has_failed <- FALSE
  results
}

with.grkernel_object <- function(data, expr, ...) invisible(run_in_scope(data, expr)[[2L]])

within.grkernel_object <- function(data, expr, ...) run_in_scope(data, expr)[[1L]]
