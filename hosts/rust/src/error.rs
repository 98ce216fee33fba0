use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

/// The cause of an error. Each but the last three is the Python class of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    SignatureError,
    CompileError,
    ArgumentError,
    LaunchError,
    KernelFault,
    UnsupportedError,
    DeviceError,
    IndexError,
    /// Ctrl-C stopped the call, in a program that survives that signal.
    Interrupted,
    /// The runtime did not start, or has ended.
    ConnectionError,
    Other,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    pub(crate) fn from_status(status: crate::ffi::Status, message: String) -> Self {
        use ErrorKind::*;
        let kind = match status {
            1 => SignatureError,
            2 => CompileError,
            3 => ArgumentError,
            4 => LaunchError,
            5 => KernelFault,
            6 => UnsupportedError,
            7 => DeviceError,
            8 => IndexError,
            9 => Interrupted,
            10 => ConnectionError,
            _ => Other,
        };
        Self { kind, message }
    }

    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::ArgumentError, message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// With the message's own lines, since this is what `main` and `unwrap` show.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}
