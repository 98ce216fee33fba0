//! Build or bind CUDA kernels and launch them, on a GPU or on the CPU. Start with [`Runtime`].
//!
//! Kernels and bound functions run in a child process, so none can harm this one's memory. A
//! runtime and its objects stay on the thread that started it.

mod array;
mod error;
mod ffi;
mod kernel;
mod object;
mod runtime;
mod value;

pub use array::{DeviceArray, Element, Indices, Iter, Order};
pub use error::{Error, ErrorKind, Result};
pub use kernel::{Dim3, Kernel, Launcher};
pub use object::Object;
pub use runtime::Runtime;
pub use value::{Arg, Value};

/// A call's arguments: `args![&array, 100, 0.5]`.
#[macro_export]
macro_rules! args {
    ($($argument:expr),* $(,)?) => { &[$($crate::Arg::from($argument)),*] };
}
