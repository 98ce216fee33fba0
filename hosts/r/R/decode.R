# A frame's body, as R values.

decode <- function(runtime, body, count) {
  decode_items(list2env(list(runtime = runtime, body = body, at = 0)), count, 0L)
}

take <- function(reader, size) {
  at <- reader$at
  if (at + size > length(reader$body)) malformed("it ends in the middle of a value")
  reader$at <- at + size
  if (size == 0) raw() else reader$body[(at + 1):(at + size)]
}

take_count <- function(reader) count_of(take(reader, 4L))

take_counted <- function(reader) {
  size <- take_count(reader)
  take(reader, size)
}

decode_items <- function(reader, count, depth) {
  if (count > length(reader$body) || depth > 2L * MAX_DEPTH) malformed("a list is too long or too deep")
  items <- vector("list", count)
  for (at in seq_len(count)) items[at] <- list(decode_item(reader, depth + 1L))
  items
}

decode_item <- function(reader, depth) {
  tag <- rawToChar(take(reader, 1L))
  switch(tag,
    N = NULL,
    "T" = TRUE,
    "F" = FALSE,
    i = narrowed(unpack(TYPES$int64, take(reader, 8L))),
    d = unpack(TYPES$float64, take(reader, 8L)),
    c = readBin(take(reader, 16L), "complex", endian = "little"),
    s = text_of(take_counted(reader)),
    n = big_integer(rawToChar(take_counted(reader))),
    l = simplified(decode_items(reader, take_count(reader), depth)),
    m = as_entries(decode_items(reader, 2 * take_count(reader), depth)),
    a = as_host_array(decode_items(reader, 3L, depth), reader),
    o = new_object(reader$runtime, decode_item(reader, depth)),
    v = new_array(reader$runtime, decode_item(reader, depth)),
    malformed("there is no value with the tag ", deparse(tag))
  )
}

narrowed <- function(whole) if (abs(whole) <= .Machine$integer.max) as.integer(whole) else whole

text_of <- function(bytes) {
  text <- rawToChar(bytes[bytes != 0])
  # In the C locale, marked text would be printed as <U+00E9>.
  if (!identical(l10n_info()$codeset, "ANSI_X3.4-1968")) Encoding(text) <- "UTF-8"
  text
}

# Numbers alone, or strings alone, make a vector.
simplified <- function(items) {
  is_single <- vapply(items, function(item) !is.object(item) && length(item) == 1L && !is.list(item), NA)
  if (length(items) && all(is_single) && length(unique(vapply(items, mode, ""))) == 1L) unlist(items) else items
}

as_entries <- function(items) {
  keys <- seq_len(length(items) / 2) * 2L - 1L
  structure(items[keys + 1L], names = as.character(items[keys]))
}

as_host_array <- function(facts, reader) {
  shape <- unlist(facts[[3L]])
  in_shape(exact_values(TYPES[[facts[[1L]]]], take_counted(reader)), shape, facts[[2L]])
}

in_shape <- function(values, shape, order) {
  if (length(shape) < 2L) return(values)
  dim(values) <- if (order == "F") shape else rev(shape)
  if (order == "F") values else `oldClass<-`(aperm(values), oldClass(values))
}
