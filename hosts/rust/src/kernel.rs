use crate::value::raw_values;
use crate::{ffi, Arg, Error, ErrorKind, Object, Result};

/// `kernel.launcher(grid, block).launch(args![...])` runs it.
#[derive(Clone, Debug)]
pub struct Kernel(pub(crate) Object);

impl Kernel {
    pub fn launcher(&self, grid: impl Into<Dim3>, block: impl Into<Dim3>) -> Launcher<'_> {
        Launcher { kernel: &self.0, grid: grid.into(), block: block.into(), shared_bytes: 0 }
    }

    /// For `name`, `launchCount`, `over` and the other members.
    pub fn as_object(&self) -> &Object {
        &self.0
    }
}

#[derive(Clone, Copy, Debug)]
#[must_use = "nothing runs until `launch`"]
pub struct Launcher<'a> {
    kernel: &'a Object,
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
}

impl Launcher<'_> {
    /// Dynamic shared memory for each block.
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    pub fn launch(&self, arguments: &[Arg]) -> Result<()> {
        let Self { kernel, grid, block, shared_bytes } = *self;
        // To C, a y or z of 0 means 1.
        if [grid, block].iter().any(|each| each.y == 0 || each.z == 0) {
            return Err(Error::new(
                ErrorKind::LaunchError,
                format!("a grid or block cannot have an extent of 0, got {grid:?} and {block:?}"),
            ));
        }
        let raw = raw_values(arguments)?;
        kernel.session().check(unsafe {
            ffi::grk_launch(kernel.raw(), grid, block, shared_bytes, raw.as_ptr(), raw.len())
        })
    }
}

/// A grid or a block: made from `x`, `(x, y)` or `(x, y, z)`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dim3 {
    x: i64,
    y: i64,
    z: i64,
}

impl From<(usize, usize, usize)> for Dim3 {
    fn from((x, y, z): (usize, usize, usize)) -> Self {
        let [x, y, z] = [x, y, z].map(crate::array::saturated);
        Self { x, y, z }
    }
}

impl From<(usize, usize)> for Dim3 {
    fn from((x, y): (usize, usize)) -> Self {
        (x, y, 1).into()
    }
}

impl From<usize> for Dim3 {
    fn from(x: usize) -> Self {
        (x, 1, 1).into()
    }
}
