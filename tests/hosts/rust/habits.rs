//! What is particular to Rust.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use grkernel::{args, DeviceArray, ErrorKind, Kernel, Object, Result, Runtime};

fn main() -> Result<()> {
    let runtime = Runtime::start()?;
    let cu = runtime.as_object();
    let inc: Kernel = cu.invoke("buildkernel", args![Path::new("kernels.cu"), "inc"])?.try_into()?;
    let a = runtime.array(&[1, 2])?;

    panic::set_hook(Box::new(|_| ()));
    let capture: Object = cu.invoke("capture", &[])?.try_into()?;
    let failing = || capture.within(|_| -> Result<()> { panic!("in the block") });
    assert!(panic::catch_unwind(AssertUnwindSafe(failing)).is_err());
    drop(panic::take_hook());
    inc.launcher(1, 2).launch(args![&a, 2])?; // It would be recorded if the capture were still on.
    assert_eq!(a.to_vec()?, [2, 3]);

    let mut own = vec![5, 6];
    inc.launcher(1, 2).launch(args![&mut own, 2])?;
    assert_eq!(own, [6, 7]);

    let copy = DeviceArray::<i32>::try_from(a.as_object().invoke("copy", &[])?)?;
    assert_eq!(copy.iter().collect::<Result<Vec<_>>>()?, [2, 3]);
    let lazy = DeviceArray::<i32>::try_from(cu.invoke("lazy", args![&a])?);
    assert_eq!(lazy.unwrap_err().kind(), ErrorKind::ArgumentError);
    assert_eq!(runtime.eval("int\0").unwrap_err().kind(), ErrorKind::ArgumentError);
    println!("done");
    Ok(())
}
