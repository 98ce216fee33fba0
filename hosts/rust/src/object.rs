use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use crate::runtime::Session;
use crate::value::{c_text, raw_values};
use crate::{args, ffi, Arg, Result, Value};

/// Anything that lives in the runtime: a namespace, a function, a device, a stream. Its members have
/// their Python names. Dropping its last clone releases it.
#[derive(Clone)]
pub struct Object(Rc<Handle>);

struct Handle {
    raw: *mut ffi::Object,
    session: Rc<Session>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle owns `raw`, and keeps its session open.
        unsafe { ffi::grk_release(self.raw) }
    }
}

// SAFETY, for each call into C in this crate: objects are alive while they are borrowed, an `Arg`
// borrows all that it points to, and `Rc` keeps a session on one thread.
impl Object {
    pub fn get(&self, name: &str) -> Result<Value> {
        let name = c_text(name)?;
        self.session().result(|result| unsafe { ffi::grk_get(self.raw(), name.as_ptr(), result) })
    }

    /// A member that is itself an object, such as `BLAS`.
    pub fn member(&self, name: &str) -> Result<Object> {
        self.get(name)?.try_into()
    }

    pub fn call(&self, arguments: &[Arg]) -> Result<Value> {
        let raw = raw_values(arguments)?;
        self.session()
            .result(|result| unsafe { ffi::grk_call(self.raw(), raw.as_ptr(), raw.len(), result) })
    }

    /// Calls a member.
    pub fn invoke(&self, name: &str, arguments: &[Arg]) -> Result<Value> {
        let (name, raw) = (c_text(name)?, raw_values(arguments)?);
        self.session().result(|result| unsafe {
            ffi::grk_invoke(self.raw(), name.as_ptr(), raw.as_ptr(), raw.len(), result)
        })
    }

    /// Python's `object[key]`.
    pub fn item<'a>(&'a self, key: impl Into<Arg<'a>>) -> Result<Value> {
        self.session().operate("item", args![self, key.into()])
    }

    /// Python's `with object as entered`, for a device, a stream, `capture()` or `check(level)`.
    pub fn within<T>(&self, block: impl FnOnce(Value) -> Result<T>) -> Result<T> {
        let entered = self.session().operate("enter", args![self])?;
        let result = panic::catch_unwind(AssertUnwindSafe(|| block(entered)));
        let left = self.session().operate("leave", args![self, !matches!(result, Ok(Ok(_)))]);
        let value = result.unwrap_or_else(|cause| panic::resume_unwind(cause))?;
        left.map(|_| value)
    }

    /// `raw` must be of `session`, and nobody else may release it.
    pub(crate) unsafe fn adopt(raw: *mut ffi::Object, session: &Rc<Session>) -> Self {
        Self(Rc::new(Handle { raw, session: Rc::clone(session) }))
    }

    pub(crate) fn raw(&self) -> *mut ffi::Object {
        self.0.raw
    }

    pub(crate) fn session(&self) -> &Rc<Session> {
        &self.0.session
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.session().operate("inspect", args![self]).and_then(String::try_from) {
            Ok(text) => formatter.write_str(&text),
            Err(error) => write!(formatter, "<{error}>"),
        }
    }
}
