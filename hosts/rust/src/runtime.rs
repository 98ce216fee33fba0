use std::ffi::CStr;
use std::io::{self, Write};
use std::os::raw::c_void;
use std::path::Path;
use std::rc::Rc;
use std::{ptr, slice};

use crate::value::{c_text, raw_values};
use crate::{args, ffi, Arg, DeviceArray, Element, Error, Kernel, Object, Order, Result, Value};

/// The `CU` namespace of a running runtime, which ends when this and its objects have been dropped.
#[derive(Clone, Debug)]
pub struct Runtime(Object);

impl Runtime {
    pub fn start() -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: each of these functions takes a null session too.
        unsafe {
            let status = ffi::grk_open(&mut raw);
            let session = Rc::new(Session(raw));
            session.check(status)?;
            ffi::grk_set_printer(raw, print, ptr::null_mut());
            Ok(Self(Object::adopt(ffi::grk_cu(raw), &session)))
        }
    }

    /// For the members that have no method here: `cu.as_object().member("BLAS")`.
    pub fn as_object(&self) -> &Object {
        &self.0
    }

    pub fn eval(&self, expression: &str) -> Result<Value> {
        self.0.invoke("eval", args![expression])
    }

    /// `name` is a C++ name or a whole signature; `None` takes the source's only kernel.
    pub fn buildkernel<'a>(
        &self,
        source: &str,
        name: impl Into<Option<&'a str>>,
    ) -> Result<Kernel> {
        self.0.invoke("buildkernel", args![source, name.into()])?.try_into()
    }

    pub fn bindkernel<'a>(
        &self,
        file: impl AsRef<Path>,
        name: impl Into<Option<&'a str>>,
    ) -> Result<Kernel> {
        self.0.invoke("bindkernel", args![file.as_ref(), name.into()])?.try_into()
    }

    /// A function of a shared library.
    pub fn bind(&self, library: &str, signature: &str) -> Result<Object> {
        self.0.invoke("bind", args![library, signature])?.try_into()
    }

    /// The namespace `name`, with all that a NIDL file declares.
    pub fn bindall(&self, name: &str, file: &str, nidl_file: impl AsRef<Path>) -> Result<Object> {
        self.0.invoke("bindall", args![name, file, nidl_file.as_ref()])?.try_into()
    }

    /// Zeros, in row-major order.
    pub fn device_array<T: Element>(&self, shape: &[usize]) -> Result<DeviceArray<T>> {
        self.device_array_in(shape, Order::C)
    }

    pub fn device_array_in<T: Element>(
        &self,
        shape: &[usize],
        order: Order,
    ) -> Result<DeviceArray<T>> {
        let (shape, order) = (Arg::list(shape.iter().copied()), format!("{order:?}"));
        let array = self.0.invoke("DeviceArray", args![T::NAME, shape, &order])?;
        Ok(DeviceArray::of(array.try_into()?))
    }

    /// A copy of `data`.
    pub fn array<T: Element>(&self, data: &[T]) -> Result<DeviceArray<T>> {
        let array = self.device_array(&[data.len()])?;
        array.copy_from(data)?;
        Ok(array)
    }

    pub fn getdevice(&self, id: usize) -> Result<Object> {
        self.0.invoke("getdevice", args![id])?.try_into()
    }

    pub fn getdevices(&self) -> Result<Vec<Object>> {
        let devices: Vec<Value> = self.0.invoke("getdevices", &[])?.try_into()?;
        devices.into_iter().map(Object::try_from).collect()
    }

    pub fn synchronize(&self) -> Result<()> {
        self.0.invoke("synchronize", &[]).map(drop)
    }
}

pub(crate) struct Session(*mut ffi::Session);

impl Session {
    pub(crate) fn check(&self, status: ffi::Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the message is never null, and lasts until the next call.
        let message = unsafe { CStr::from_ptr(ffi::grk_message(self.0)) };
        Err(Error::from_status(status, message.to_string_lossy().into_owned()))
    }

    /// `call` is a C function of this session that gives a result.
    pub(crate) fn result(
        self: &Rc<Self>,
        call: impl FnOnce(*mut ffi::Value) -> ffi::Status,
    ) -> Result<Value> {
        let mut raw = ffi::NOTHING;
        self.check(call(&mut raw))?;
        // SAFETY: `raw` is a fresh result, and is freed once.
        unsafe {
            let value = Value::take(&mut raw, self);
            ffi::grk_value_free(&mut raw);
            Ok(value)
        }
    }

    pub(crate) fn operate(self: &Rc<Self>, name: &str, operands: &[Arg]) -> Result<Value> {
        let (name, raw) = (c_text(name)?, raw_values(operands)?);
        self.result(|result| unsafe {
            ffi::grk_operate(self.0, name.as_ptr(), raw.as_ptr(), raw.len(), result)
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: every object holds the session, so none is left.
        unsafe { ffi::grk_close(self.0) }
    }
}

/// Rust's standard output has a buffer of its own, apart from C's.
unsafe extern "C" fn print(_: *mut c_void, is_warning: bool, bytes: *const u8, size: usize) {
    let bytes = slice::from_raw_parts(bytes, size);
    let _ = if is_warning { io::stderr().write_all(bytes) } else { io::stdout().write_all(bytes) };
}
