# Whole numbers that a double cannot hold, as decimal text.

big_integer <- function(x) {
  if (inherits(x, "integer64")) return(as_big_integer(x))
  text <- if (is.numeric(x) && isTRUE(all(x == trunc(x)))) sprintf("%.0f", x) else as.character(x)
  if (!all(grepl("^-?[0-9]+$", text))) fail("ArgumentError", "big_integer takes whole numbers, or their decimal digits")
  text <- sub("^-0$", "0", sub("^(-?)0+(.)", "\\1\\2", text))
  structure(text, dim = if (length(dim(x)) > 1L) dim(x), class = "big_integer")
}

# The package bit64 keeps its integers in the bits of doubles.
as_big_integer <- function(integer64) {
  bytes <- pack(TYPES$float64, unclass(integer64))
  result <- decimals_of(halves_of(TYPES$int64, bytes, length(bytes)))
  if (any(unclass(result) == "-9223372036854775808")) refuse_missing()
  `dim<-`(result, dim(integer64))
}

decimals_of <- function(halves) {
  sign <- ifelse(halves$high < 0, -1, 1)
  # 2^32 is 4294 millions and 967296, so every step here is exact.
  rest <- sign * (halves$high * 967296 + halves$low)
  millions <- sign * halves$high * 4294 + rest %/% 1e6
  big_integer(sprintf("%s%.0f%06.0f", ifelse(sign < 0, "-", ""), abs(millions), abs(rest %% 1e6)))
}

`[.big_integer` <- function(x, ...) `oldClass<-`(NextMethod(), "big_integer")

`[[.big_integer` <- function(x, ...) `oldClass<-`(NextMethod(), "big_integer")

c.big_integer <- function(...) big_integer(unlist(lapply(list(...), big_integer)))

print.big_integer <- function(x, ...) {
  print(unclass(x), quote = FALSE, right = TRUE, ...)
  invisible(x)
}

# Text would give wrong answers to all else.
refuse_arithmetic <- function() {
  fail("ArgumentError", "big_integers have only == and !=; convert them with as.numeric or as.character")
}

Ops.big_integer <- function(e1, e2) {
  if (!.Generic %in% c("==", "!=")) refuse_arithmetic()
  match.fun(.Generic)(unclass(big_integer(e1)), unclass(big_integer(e2)))
}

Summary.big_integer <- function(..., na.rm) refuse_arithmetic()

xtfrm.big_integer <- function(x) refuse_arithmetic()

utils::globalVariables(".Generic")
