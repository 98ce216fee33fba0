//! A translation of ../scenario.py.

use std::{env, fs, io, process};

use grkernel::{args, DeviceArray, ErrorKind, Kernel, Order, Result, Runtime};

const MANY: usize = 300_000;

macro_rules! show {
    ($label:expr $(, $value:expr)*) => {
        println!("{}", [$label.to_string() $(, $value.to_string())*].join(" "))
    };
}

fn refused<T: std::fmt::Debug>(result: Result<T>) {
    println!("{:?}", result.unwrap_err());
}

fn conformance(cu: &Runtime, source: &str) -> Result<()> {
    let legacy =
        |parameters| cu.as_object().invoke("buildkernel", args![source, "inc", parameters]);
    let inc: Kernel = legacy("pointer, sint32")?.try_into()?;
    let a = cu.device_array::<i32>(&[100])?;
    for i in 0..a.len() {
        a.set(i, i)?;
    }
    inc.launcher(1, 128).launch(args![&a, 100])?;
    show!("sum", a.iter().sum::<Result<i32>>()?);

    a.set(0, -7)?;
    inc.launcher(1, 128).launch(args![&a, 100])?;
    a.set(1, a.get(0)?)?;
    inc.launcher(1, 128).launch(args![&a, 100])?;
    let launches = usize::try_from(inc.as_object().get("launchCount")?)?;
    show!("launches", a.get(0)?, a.get(1)?, a.get(2)?, launches);

    let view = a.slice(2..9, 3)?;
    view.set(1, 500)?;
    a.set(8, 800)?;
    show!("view", view.len(), view.get(0)?, view.get(1)?, view.get(2)?, a.get(5)?);

    let number = cu.buildkernel(source, "number")?;
    let rows: DeviceArray<f32> = cu.eval("float[2][3]")?.try_into()?;
    for (label, matrix) in [("rows", rows), ("columns", cu.device_array_in(&[2, 3], Order::F)?)] {
        matrix.row(1)?.set(0, 100.5)?;
        number.launcher(1, (3, 2)).launch(args![&matrix, 0.5])?;
        print!("{label}");
        for item in &matrix {
            print!(" {}", 2.0 * item?);
        }
        println!();
    }

    let wide = cu.device_array::<i64>(&[2])?;
    wide.set([0], i64::MAX)?;
    let add_wide = cu.buildkernel(source, "add_wide")?;
    add_wide.launcher(1, 1).launch(args![&wide, -9007199254740993i64, u64::MAX - 2])?;
    show!("wide", wide.get(0)?, wide.get(1)?);

    let many = cu.device_array::<i32>(&[MANY])?;
    many.set(5, 1)?;
    many.copy_from(&(0..MANY as i32).collect::<Vec<_>>())?;
    for i in (0..MANY).step_by(4099) {
        many.set(i, many.get(i)? + 1)?;
    }
    let over: grkernel::Object = inc.as_object().invoke("over", args![MANY])?.try_into()?;
    over.call(args![&many, MANY])?;
    many.set(MANY - 1, 0)?;
    let copied = many.to_vec()?;
    let sum: i64 = copied.iter().map(|item| i64::from(*item)).sum();
    show!("copies", many.get(5)?, copied[4099], copied[MANY - 1], sum);

    let say = cu.buildkernel(source, "say")?;
    println!("host 1");
    say.launcher(1, 1).launch(args![2])?;
    cu.synchronize()?;
    println!("host 3");
    let result = cu.bind("./host.so", "twice(n: sint32): sint32")?.call(args![4])?;
    show!(", result", i32::try_from(result)?);

    let bound = cu.bindkernel("inc.cubin", "inc(a: inout pointer sint32, n: sint32)")?;
    bound.launcher(1, 1).launch(args![&a, 1])?;
    let bound: Kernel = cu.bindall("mine", "inc.cubin", "inc.nidl")?.get("inc")?.try_into()?;
    bound.launcher(1, 1).launch(args![&a, 1])?;
    show!("bound", a.get(0)?);

    let (alpha, x) = (cu.array(&[2f32])?, cu.array(&[3f32, 4.0])?);
    let y = cu.device_array::<f32>(&[2])?;
    y.set(1, 10)?;
    cu.as_object().member("BLAS")?.invoke("cublasSaxpy", args![2, &alpha, &x, 1, &y, 1])?;
    show!("saxpy", y.get(0)?, y.get(1)?);

    let device = cu.getdevice(0)?;
    let (id, warp) = (device.get("id")?, device.member("properties")?.get("warpSize")?);
    show!("devices", cu.getdevices()?.len().min(1), i32::try_from(id)?, i32::try_from(warp)?);

    legacy("pointer, uint64")?;
    refused(a.set(3, 2147483648i64));
    refused(a.set(3, 0.5));
    refused(x.set(0, 1e39));
    show!("unchanged", a.get(3)?, x.get(0)?);
    println!("{:?}", a.get(100).unwrap_err().kind());
    refused(inc.launcher(1, 2048).launch(args![&a, 100]));
    refused(number.launcher(1, 1).launch(args![&a, 0.5]));
    refused(cu.buildkernel(source, "inc(a: pointer sint32"));
    refused(cu.buildkernel("__global__ void f() { é; }", None));
    a.set(0, 1)?;
    a.free()?;
    refused(view.set(0, 1));
    let launched = inc.launcher(1, 1).launch(args![grkernel::Arg::none(), 1]);
    println!("{:?}", launched.and_then(|()| cu.synchronize()).unwrap_err().kind());
    Ok(())
}

fn start(cu: &Runtime) -> Result<()> {
    show!("started", cu.device_array::<i32>(&[3])?.len());
    Ok(())
}

fn spin(cu: &Runtime, source: &str) -> Result<()> {
    extern "C" {
        fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
    }
    extern "C" fn carry_on(_: i32) {}
    unsafe { signal(2, carry_on) };
    let (kernel, a) = (cu.buildkernel(source, "spin")?, cu.device_array::<i32>(&[2])?);
    kernel.launcher(1, 1).launch(args![&a, 0])?;
    println!("spinning");
    let error = kernel.launcher(1, 1).launch(args![&a, 1]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
    show!("interrupted", u8::from(a.get(1)? != 0));
    Ok(())
}

fn collect(cu: &Runtime) -> Result<()> {
    let pause = || io::stdin().read_line(&mut String::new()).unwrap();
    start(cu)?;
    pause();
    for _ in 0..32 {
        cu.device_array::<i8>(&[64 << 20])?.set(0, 1)?;
    }
    cu.synchronize()?;
    println!("collected");
    pause();
    Ok(())
}

fn main() {
    let source = fs::read_to_string("kernels.cu").unwrap();
    let outcome = Runtime::start().and_then(|cu| match env::args().nth(1).unwrap().as_str() {
        "conformance" => conformance(&cu, &source),
        "crash" => cu.bind("./host.so", "crash(): void")?.call(&[]).map(drop),
        "spin" => spin(&cu, &source),
        "collect" => collect(&cu),
        _ => start(&cu),
    });
    if let Err(error) = outcome {
        println!("{error:?}");
        process::exit(if error.kind() == ErrorKind::ConnectionError { 3 } else { 1 });
    }
}
