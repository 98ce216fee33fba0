# R's subscripts, as views. Evenly spaced ones are a slice. Others select, in R, from the smallest
# slice that has them all.

# A blank subscript becomes TRUE.
subscripts_of <- function(...) {
  subscripts <- vector("list", ...length())
  for (at in seq_along(subscripts)) {
    subscripts[at] <- list(if (eval(call("missing", as.name(paste0("..", at))))) TRUE else ...elt(at))
  }
  subscripts
}

# The positions that a subscript names. Unlike a vector, an array neither grows nor gives NA.
resolve <- function(subscript, extent) {
  if (inherits(subscript, "grkernel_array")) subscript <- values_of(subscript)
  if (isTRUE(subscript)) return(seq_len(extent))
  if (is.factor(subscript) || !(is.numeric(subscript) || is.logical(subscript) || is.null(subscript))) {
    fail("IndexError", "a DeviceArray's index must be numeric or logical, got ", class(subscript)[[1L]])
  }
  if (is.numeric(subscript) && length(subscript) == 1L && isTRUE(subscript == 0)) {
    fail("IndexError", "index 0 is out of range: R counts from 1")
  }
  positions <- seq_len(extent)[as.vector(subscript)]
  if (anyNA(positions)) {
    index <- if (is.logical(subscript) && !anyNA(subscript)) length(subscript) else max(subscript)
    fail("IndexError", sprintf("index %.0f is out of range for an axis of size %.0f", index, extent))
  }
  positions
}

spacing_of <- function(positions) {
  count <- length(positions)
  if (count < 2L) return(1)
  step <- positions[[2L]] - positions[[1L]]
  is_run <- step == 1 && positions[[count]] - positions[[1L]] == count - 1 && !is.unsorted(positions, strictly = TRUE)
  if (is_run || (step != 0 && all(diff(positions) == step))) step
}

# For one axis: the `key` for Python, and the `positions` in what that gives.
select_axis <- function(subscript, extent) {
  positions <- resolve(subscript, extent)
  count <- length(positions)
  axis <- function(start, stop, step, positions = seq_len(count), is_even = TRUE) {
    key <- tagged(":", list(start, if (stop >= 0) stop, step))
    list(key = key, positions = positions, is_even = is_even, count = count)
  }
  if (count == 0L) return(axis(0, 0, 1))
  step <- spacing_of(positions)
  if (!is.null(step)) return(axis(positions[[1L]] - 1, positions[[count]] - 1 + sign(step), step))
  before <- min(positions) - 1
  axis(before, max(positions), 1, positions - before, is_even = FALSE)
}

# Gives the `view`, and the `positions` that remain; `is_even` if none do.
select <- function(x, subscripts) {
  shape <- remote_of(x)$shape
  if (length(subscripts) == 1L && length(shape) != 1L) return(select_linear(x, subscripts[[1L]], shape))
  if (length(subscripts) != length(shape)) {
    fail("IndexError", "this array has ", length(shape), " dimensions, and got ", length(subscripts), " subscripts")
  }
  axes <- Map(select_axis, subscripts, shape)
  list(
    view = if (all(vapply(subscripts, isTRUE, NA))) x else operate(x, "item", lapply(axes, `[[`, "key")),
    positions = lapply(axes, `[[`, "positions"),
    is_even = all(vapply(axes, `[[`, NA, "is_even")),
    count = prod(vapply(axes, `[[`, 0, "count"))
  )
}

# One subscript counts down the columns of a matrix, unless it is a matrix of indices.
select_linear <- function(x, subscript, shape) {
  if (is.matrix(subscript) && is.numeric(subscript) && ncol(subscript) == length(shape)) {
    if (!isTRUE(all(t(subscript) >= 1 & t(subscript) <= shape))) fail("IndexError", "a row of indices is out of range")
    subscript <- drop((trunc(subscript) - 1) %*% remote_of(x)$places + 1)
  }
  positions <- resolve(subscript, prod(shape))
  list(view = x, positions = list(positions), is_even = isTRUE(subscript), count = length(positions))
}

# Python's key for the one element that the subscripts name, or for a field; else NULL.
single_key <- function(x, subscripts) {
  shape <- remote_of(x)$shape
  if (length(subscripts) == 1L && is.character(subscripts[[1L]])) return(subscripts[[1L]])
  is_single <- vapply(subscripts, function(each) is.numeric(each) && length(each) == 1L && isTRUE(each >= 1), NA)
  if (!all(is_single)) return(NULL)
  if (length(subscripts) == length(shape)) return(as.list(mapply(resolve, subscripts, shape) - 1))
  if (length(subscripts) == 1L) as.list(arrayInd(resolve(subscripts[[1L]], prod(shape)), shape) - 1)
}

read_selection <- function(x, subscripts, drop) {
  key <- single_key(x, subscripts)
  if (!is.null(key) && (drop || length(key) == 1L)) return(operate(x, "item", key))
  selection <- select(x, subscripts)
  values <- values_of(selection$view)
  if (selection$is_even) return(if (drop && length(subscripts) > 1L) drop(values) else values)
  has_parts <- length(dim(values)) > length(remote_of(x)$shape) # as a float4 has
  if (has_parts && length(subscripts) == 1L) dim(values) <- c(length(x), length(values) / length(x))
  parts <- if (has_parts) list(TRUE)
  do.call(`[`, c(list(values), selection$positions, parts, drop = drop))
}

write_selection <- function(x, subscripts, value) {
  key <- single_key(x, subscripts)
  if (!is.null(key)) return(operate(x, "store", key, value))
  selection <- select(x, subscripts)
  if (inherits(value, "grkernel_array")) value <- values_of(value)
  if (inherits(value, "integer64")) value <- as_big_integer(value)
  if (selection$count == 0) return()
  if (length(value) == 0L || selection$count %% length(value) != 0) {
    fail("ArgumentError", sprintf("cannot store %.0f values into %.0f elements", length(value), selection$count))
  }
  if (!selection$is_even) value <- merged(values_of(selection$view), selection$positions, value)
  store_all(selection$view, value)
}

merged <- function(values, positions, value) {
  if (!inherits(values, "big_integer") && !inherits(value, "big_integer")) {
    return(do.call(`[<-`, c(list(values), positions, list(value = value))))
  }
  big_integer(merged(unclass(big_integer(values)), positions, unclass(big_integer(value))))
}

device_view <- function(x, ...) {
  if (!inherits(x, "grkernel_array")) fail("ArgumentError", "device_view takes a DeviceArray")
  subscripts <- subscripts_of(...)
  shape <- remote_of(x)$shape
  if (length(subscripts) != length(shape)) fail("IndexError", "device_view takes one subscript for each dimension")
  axes <- Map(select_axis, subscripts, shape)
  if (!all(vapply(axes, `[[`, NA, "is_even"))) {
    fail("IndexError", "a view's subscripts must be evenly spaced")
  }
  is_dropped <- vapply(axes, `[[`, 0, "count") == 1 & !vapply(subscripts, isTRUE, NA)
  if (all(is_dropped)) is_dropped[[1L]] <- FALSE
  operate(x, "item", Map(function(axis, drops) if (drops) axis$key$value[[1L]] else axis$key, axes, is_dropped))
}
