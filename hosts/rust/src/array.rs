use std::marker::PhantomData;
use std::ops::Range;
use std::os::raw::c_int;
use std::{fmt, ptr, slice};

use crate::{ffi, Arg, Error, Object, Result, Value};

mod sealed {
    pub trait Sealed {
        const NAME: &'static str;
        const CODE: super::c_int;
    }
}

/// The integers of 8 to 64 bits, `f32` and `f64`. Every pattern of bits is a value of each.
pub trait Element: sealed::Sealed + Copy + Default + TryFrom<Value, Error = Error> {}

macro_rules! elements {
    ($($code:literal $type:ident $name:literal $variant:ident),*) => {
        $(
            impl Element for $type {}
            impl sealed::Sealed for $type {
                const NAME: &'static str = $name;
                const CODE: c_int = $code;
            }
        )*

        /// `host` must be a result that is not yet freed.
        pub(crate) unsafe fn host_values(host: ffi::HostArray) -> Vec<Value> {
            match host.element {
                $($code => items::<$type>(host).map(|item| Value::$variant(item.into())).collect(),)*
                _ => items::<u8>(host).map(|item| Value::Bool(item != 0)).collect(),
            }
        }
    };
}
elements!(
    0 i8 "int8" Int, 1 i16 "int16" Int, 2 i32 "int32" Int, 3 i64 "int64" Int,
    4 u8 "uint8" Int, 5 u16 "uint16" Int, 6 u32 "uint32" Int, 7 u64 "uint64" Int,
    8 f32 "float32" Real, 9 f64 "float64" Real
);

unsafe fn items<T>(host: ffi::HostArray) -> impl Iterator<Item = T> {
    (0..host.count).map(move |index| host.data.cast::<T>().add(index).read())
}

/// Row-major or column-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    C,
    F,
}

/// `i`, or `[i, j]` with one index for each dimension.
pub trait Indices {
    #[doc(hidden)]
    fn with<R>(self, action: impl FnOnce(&[i64]) -> R) -> R;
}

impl Indices for usize {
    fn with<R>(self, action: impl FnOnce(&[i64]) -> R) -> R {
        [self].with(action)
    }
}

impl<const N: usize> Indices for [usize; N] {
    fn with<R>(self, action: impl FnOnce(&[i64]) -> R) -> R {
        action(&self.map(saturated))
    }
}

/// A cast would make a huge index a negative one, which counts from the end.
pub(crate) fn saturated(number: usize) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// An array on a device, or a live view of one. Clones and views share the elements, as with
/// `Rc<[Cell<T>]>`, and the memory is freed with the last of them.
#[derive(Clone)]
pub struct DeviceArray<T> {
    object: Object,
    element: PhantomData<T>,
}

impl<T: Element> DeviceArray<T> {
    pub fn shape(&self) -> &[usize] {
        let raw = self.object.raw();
        // SAFETY: the extents last as long as the object, and grkernel runs on 64-bit machines only.
        unsafe { slice::from_raw_parts(ffi::grk_shape(raw).cast(), ffi::grk_dimensions(raw)) }
    }

    /// The first extent.
    pub fn len(&self) -> usize {
        self.shape().first().copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, indices: impl Indices) -> Result<T> {
        indices.with(|indices| self.load(indices))?.try_into()
    }

    /// The value may be of any type, and is refused unless `T` holds it.
    pub fn set<'a>(&self, indices: impl Indices, value: impl Into<Arg<'a>>) -> Result<()> {
        let value = value.into();
        let raw = value.raw()?;
        self.check(indices.with(|indices| unsafe {
            ffi::grk_store(self.object.raw(), indices.as_ptr(), indices.len(), raw)
        }))
    }

    /// The elements, with the last index running fastest.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter { array: self, indices: vec![0; self.shape().len()], left: self.size() }
    }

    /// A view, with one dimension fewer.
    pub fn row(&self, index: usize) -> Result<Self> {
        Ok(Self::of(index.with(|index| self.load(index))?.try_into()?))
    }

    /// A view of every `step`th item along the first dimension.
    pub fn slice(&self, range: Range<usize>, step: usize) -> Result<Self> {
        let [start, stop, step] = [range.start, range.end, step].map(saturated);
        let mut view = ptr::null_mut();
        self.check(unsafe { ffi::grk_slice(self.object.raw(), start, stop, step, &mut view) })?;
        if view.is_null() {
            return Err(Value::None.is_not("a view"));
        }
        Ok(Self::of(unsafe { Object::adopt(view, self.object.session()) }))
    }

    /// Fills the array's first `data.len()` elements, in its own order.
    pub fn copy_from(&self, data: &[T]) -> Result<()> {
        let raw = self.object.raw();
        self.check(unsafe { ffi::grk_copy_from(raw, T::CODE, data.as_ptr().cast(), data.len()) })
    }

    pub fn copy_to(&self, data: &mut [T]) -> Result<()> {
        let (raw, count) = (self.object.raw(), data.len());
        self.check(unsafe { ffi::grk_copy_to(raw, T::CODE, data.as_mut_ptr().cast(), count) })
    }

    /// All the elements, in the array's own order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut data = vec![T::default(); self.size()];
        self.copy_to(&mut data)?;
        Ok(data)
    }

    /// Frees the memory now. Any later use of a clone or a view is an error.
    pub fn free(self) -> Result<()> {
        self.object.invoke("free", &[]).map(drop)
    }

    pub fn as_object(&self) -> &Object {
        &self.object
    }

    pub(crate) fn of(object: Object) -> Self {
        Self { object, element: PhantomData }
    }

    fn size(&self) -> usize {
        self.shape().iter().product()
    }

    fn load(&self, indices: &[i64]) -> Result<Value> {
        self.object.session().result(|element| unsafe {
            ffi::grk_load(self.object.raw(), indices.as_ptr(), indices.len(), element)
        })
    }

    fn check(&self, status: ffi::Status) -> Result<()> {
        self.object.session().check(status)
    }
}

impl<T: Element> TryFrom<Value> for DeviceArray<T> {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        if let Value::Object(object) = &value {
            if matches!(object.get("dtype"), Ok(Value::Text(name)) if name == T::NAME) {
                // A texture and a lazy array have a type too, but the client has no shape for them.
                let array = Self::of(object.clone());
                let shape: Vec<Value> = object.get("shape")?.try_into()?;
                if shape.len() == array.shape().len() {
                    return Ok(array);
                }
            }
        }
        Err(value.is_not(&format!("a DeviceArray of {}", T::NAME)))
    }
}

impl<T> fmt::Debug for DeviceArray<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.object.fmt(formatter)
    }
}

/// It ends after an error.
#[derive(Debug)]
pub struct Iter<'a, T> {
    array: &'a DeviceArray<T>,
    indices: Vec<i64>,
    left: usize,
}

impl<T: Element> Iterator for Iter<'_, T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let left = self.left.checked_sub(1)?;
        let element = self.array.load(&self.indices).and_then(T::try_from);
        self.left = if element.is_ok() { left } else { 0 };
        for (index, extent) in self.indices.iter_mut().zip(self.array.shape()).rev() {
            *index += 1;
            if *index < saturated(*extent) {
                break;
            }
            *index = 0;
        }
        Some(element)
    }
}

impl<'a, T: Element> IntoIterator for &'a DeviceArray<T> {
    type Item = Result<T>;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}
