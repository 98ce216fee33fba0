\name{big_integer}
\alias{big_integer}
\title{Integers That Keep Every Bit}
\description{
Whole numbers as decimal text, for kernels and arrays with 64-bit integers. Results of \eqn{2^{53}} and
more have this class. It can be compared with \code{==} and \code{!=}, and converted, but has no arithmetic.
}
\usage{
big_integer(x)
}
\arguments{
\item{x}{whole numbers, their decimal digits, or an \code{integer64} vector.}
}
\examples{
big_integer("9223372036854775807") == 2^63
}
