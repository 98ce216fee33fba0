\name{CU}
\alias{CU}
\alias{grkernel}
\alias{eval.polyglot}
\alias{source_file}
\alias{close_runtime}
\title{Build, Bind and Launch Kernels}
\description{
\code{CU} is the root namespace. Its members, and theirs, have the names and arguments of the Python
package: \code{CU$buildkernel}, \code{CU$bindkernel}, \code{CU$DeviceArray} and so on. The runtime is a
child process, which starts on first use, and again after \code{close_runtime} or a crash. The
environment variable \env{GRKERNEL_PYTHON} names its Python.

\code{with(scope, code)} runs code on a device or a stream, or in \code{CU$capture()} or
\code{CU$check(level)}. \code{within} does the same, and returns the scope's value, such as the graph.

Errors have the class \code{grkernel_error}, and one such as \code{grkernel_CompileError}.
}
\usage{
CU
eval.polyglot(languageId, code)
source_file(path)
close_runtime()
}
\arguments{
\item{languageId}{\code{"grcuda"}.}
\item{code}{an expression of grCUDA, such as \code{"float[28][28]"}.}
\item{path}{the name of a file, to be passed in place of source text.}
}
\examples{\dontrun{
scale <- CU$buildkernel("__global__ void scale(float* a, float by) { a[threadIdx.x] *= by; }")
a <- as_device_array(c(1, 2, 3), "float")
scale(1, length(a))(a, 0.5)
a[]
}}
