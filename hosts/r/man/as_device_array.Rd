\name{as_device_array}
\alias{as_device_array}
\alias{device_view}
\title{Arrays for Kernels}
\description{
\code{as_device_array} copies a vector, matrix or array to the device, in column-major order.
\code{device_view} gives a part of such an array that shares its memory.

Arrays are references. They take R's subscripts, which give copies; one out of range is an error, and so
is a value that the element type cannot hold.
}
\usage{
as_device_array(x, type = NULL)
device_view(x, ...)
}
\arguments{
\item{x}{the values; for \code{device_view}, an array on the device.}
\item{type}{the element type, such as \code{"float"} or \code{"int"}; by default, that of \code{x}.}
\item{...}{one subscript for each dimension, blank or evenly spaced.}
}
\examples{\dontrun{
m <- as_device_array(matrix(1:6, 2), "float")
column <- device_view(m, , 2)
column[] <- 0
m[]
}}
