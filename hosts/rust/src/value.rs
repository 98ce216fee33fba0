//! What goes into a call, and what comes out.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::os::raw::c_int;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::slice;

use crate::ffi::{self, Data};
use crate::runtime::Session;
use crate::{DeviceArray, Element, Error, Kernel, Object, Result};

/// An argument: a number, text, a path, an object, a slice of elements, an array of arguments, or
/// an `Option` of those. A call may write to a `&mut` slice.
pub struct Arg<'a> {
    raw: ffi::Value,
    owned: Owned<'a>,
    borrowed: PhantomData<&'a mut ()>,
}

/// What `raw` points to.
#[allow(dead_code)]
enum Owned<'a> {
    Nothing,
    Text(CString),
    Items(Vec<ffi::Value>, Vec<Arg<'a>>),
    Refusal(Error),
}

impl<'a> Arg<'a> {
    pub fn none() -> Self {
        Self::new(ffi::NONE, ffi::NOTHING.data)
    }

    pub fn complex(real: f64, imaginary: f64) -> Self {
        Self::new(ffi::COMPLEX, Data { parts: [real, imaginary] })
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Arg<'a>>>) -> Self {
        Self::items(ffi::LIST, items.into_iter().map(Into::into).collect())
    }

    pub fn map(entries: impl IntoIterator<Item = (&'a str, Arg<'a>)>) -> Self {
        Self::entries(ffi::MAP, entries)
    }

    /// Named arguments. They come last.
    pub fn keywords(entries: impl IntoIterator<Item = (&'a str, Arg<'a>)>) -> Self {
        Self::entries(ffi::KEYWORDS, entries)
    }

    fn new(kind: c_int, data: Data) -> Self {
        Self { raw: ffi::Value { kind, data }, owned: Owned::Nothing, borrowed: PhantomData }
    }

    /// `From` cannot fail, so the call that gets this argument does.
    fn refused(error: Error) -> Self {
        Self { owned: Owned::Refusal(error), ..Self::none() }
    }

    fn text(kind: c_int, bytes: &[u8]) -> Self {
        c_text(bytes).map_or_else(Self::refused, |text| {
            let pointing = Self::new(kind, Data { text: text.as_ptr() });
            Self { owned: Owned::Text(text), ..pointing }
        })
    }

    fn entries(kind: c_int, entries: impl IntoIterator<Item = (&'a str, Arg<'a>)>) -> Self {
        Self::items(kind, entries.into_iter().flat_map(|(key, item)| [key.into(), item]).collect())
    }

    fn items(kind: c_int, items: Vec<Arg<'a>>) -> Self {
        raw_values(&items).map_or_else(Self::refused, |raw| {
            let list = ffi::Items { items: raw.as_ptr(), count: raw.len() };
            Self { owned: Owned::Items(raw, items), ..Self::new(kind, Data { list }) }
        })
    }

    fn host<T: Element>(kind: c_int, data: *mut T, count: usize) -> Self {
        Self::new(
            kind,
            Data { host: ffi::HostArray { data: data.cast(), count, element: T::CODE } },
        )
    }

    /// It is valid while `self` is.
    pub(crate) fn raw(&self) -> Result<ffi::Value> {
        match &self.owned {
            Owned::Refusal(error) => Err(error.clone()),
            _ => Ok(self.raw),
        }
    }
}

pub(crate) fn raw_values(arguments: &[Arg]) -> Result<Vec<ffi::Value>> {
    arguments.iter().map(Arg::raw).collect()
}

pub(crate) fn c_text(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Error::argument("a text has a NUL character in it; remove that"))
}

macro_rules! numbers {
    ($kind:ident, $member:ident: $($type:ty),*) => {$(
        impl From<$type> for Arg<'_> {
            fn from(number: $type) -> Self {
                Self::new(ffi::$kind, Data { $member: number as _ })
            }
        }
    )*};
}
numbers!(BOOL, boolean: bool);
numbers!(INT, integer: i8, i16, i32, i64, isize);
numbers!(UINT, natural: u8, u16, u32, u64, usize);
numbers!(REAL, real: f32, f64);

macro_rules! borrowed {
    ($($(<$element:ident>)? $name:ident: $type:ty => $argument:expr;)*) => {$(
        impl<'a $(, $element: Element)?> From<$type> for Arg<'a> {
            fn from($name: $type) -> Self {
                $argument
            }
        }
    )*};
}
borrowed! {
    text: &'a str => Self::text(ffi::TEXT, text.as_bytes());
    text: &'a String => text.as_str().into();
    path: &'a Path => Self::text(ffi::PATH, path.as_os_str().as_bytes());
    object: &'a Object => Self::new(ffi::OBJECT, Data { object: object.raw() });
    kernel: &'a Kernel => kernel.as_object().into();
    <T> array: &'a DeviceArray<T> => array.as_object().into();
    <T> data: &'a [T] => Self::host(ffi::CONST_HOST, data.as_ptr() as *mut T, data.len());
    <T> data: &'a mut [T] => {
        let count = data.len();
        Self::host(ffi::HOST, data.as_mut_ptr(), count)
    };
    <T> data: &'a Vec<T> => data.as_slice().into();
    <T> data: &'a mut Vec<T> => data.as_mut_slice().into();
}

impl<'a, T: Into<Arg<'a>>, const N: usize> From<[T; N]> for Arg<'a> {
    fn from(items: [T; N]) -> Self {
        Self::list(items)
    }
}

impl<'a, T: Into<Arg<'a>>> From<Option<T>> for Arg<'a> {
    fn from(option: Option<T>) -> Self {
        option.map_or_else(Self::none, Into::into)
    }
}

/// A result. `try_into` gives a number, a `String`, an `Object`, a `Kernel` or a `DeviceArray`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    None,
    Bool(bool),
    Int(i128),
    Real(f64),
    Complex(f64, f64),
    Text(String),
    /// A list, or the elements of a NumPy array.
    List(Vec<Value>),
    Map(Vec<(String, Value)>),
    Object(Object),
}

impl Value {
    /// Takes the objects out of `raw`, which must be a result of `session` that is not yet freed.
    pub(crate) unsafe fn take(raw: &mut ffi::Value, session: &Rc<Session>) -> Self {
        let data = raw.data;
        let items = || {
            slice::from_raw_parts_mut(data.list.items as *mut ffi::Value, data.list.count)
                .iter_mut()
                .map(|item| Self::take(item, session))
        };
        match raw.kind {
            ffi::BOOL => Self::Bool(data.boolean),
            ffi::INT => Self::Int(data.integer.into()),
            ffi::UINT => Self::Int(data.natural.into()),
            ffi::REAL => Self::Real(data.real),
            ffi::COMPLEX => Self::Complex(data.parts[0], data.parts[1]),
            ffi::TEXT => Self::Text(CStr::from_ptr(data.text).to_string_lossy().into_owned()),
            ffi::LIST => Self::List(items().collect()),
            ffi::MAP => {
                let (mut items, mut entries) = (items(), Vec::new());
                while let (Some(Self::Text(key)), Some(item)) = (items.next(), items.next()) {
                    entries.push((key, item));
                }
                Self::Map(entries)
            }
            ffi::HOST => Self::List(crate::array::host_values(data.host)),
            ffi::OBJECT => {
                *raw = ffi::NOTHING;
                Self::Object(Object::adopt(data.object, session))
            }
            _ => Self::None,
        }
    }

    pub(crate) fn is_not(&self, expected: &str) -> Error {
        let shown: String = format!("{self:?}").chars().take(100).collect();
        Error::argument(format!("expected {expected}, got {shown}"))
    }
}

macro_rules! results {
    ($($($type:ty),+: $variant:ident($inner:ident) => $converted:expr;)*) => {$($(
        impl TryFrom<Value> for $type {
            type Error = Error;

            fn try_from(value: Value) -> Result<Self> {
                let converted = match &value {
                    Value::$variant($inner) => $converted,
                    _ => None,
                };
                converted.ok_or_else(|| value.is_not(stringify!($type)))
            }
        }
    )+)*};
}
results! {
    i8, i16, i32, i64, isize, u8, u16, u32, u64, usize: Int(number) => (*number).try_into().ok();
    f32, f64: Real(number) => Some(*number as _);
    bool: Bool(truth) => Some(*truth);
    String: Text(text) => Some(text.clone());
    Vec<Value>: List(items) => Some(items.clone());
    Object: Object(object) => Some(object.clone());
    Kernel: Object(object) => Some(Kernel(object.clone()));
}
