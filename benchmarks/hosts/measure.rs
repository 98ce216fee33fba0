//! __init__.py says what is measured.

use std::error::Error;
use std::io::{Read, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::Instant;

use grkernel::{args, Runtime};

const CALLS: usize = 1000;
const ELEMENTS: usize = 1_000_000;
const FLOATS: usize = 16 << 20;

fn peer(command: &str) -> (ChildStdin, ChildStdout) {
    let mut shell = Command::new("sh");
    let child =
        shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    (child.stdin.unwrap(), child.stdout.unwrap())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [mut echo, mut sink, mut source] =
        ["exec cat", "exec cat >/dev/null", "exec cat /dev/zero"].map(peer);
    let cu = Runtime::start()?;
    let put = cu.buildkernel("__global__ void put(int* a, int i) { a[0] = i; }", None)?;
    let target = cu.device_array::<i32>(&[1])?;
    let (elements, bulk) =
        (cu.device_array::<f32>(&[ELEMENTS])?, cu.device_array::<f32>(&[FLOATS])?);
    let (mut message, mut bytes, mut data) = ([0; 32], vec![1u8; 4 * FLOATS], vec![1f32; FLOATS]);
    let mut last = Instant::now();
    let mut lap = |name: &str, count: usize| {
        println!("{name} {}", last.elapsed().as_secs_f64() / count as f64);
        last = Instant::now();
    };
    for _ in 0..5 {
        for _ in 0..CALLS {
            echo.0.write_all(&message)?;
            echo.1.read_exact(&mut message)?;
        }
        lap("round_trip", CALLS);
        for i in 0..CALLS {
            put.launcher(1, 1).launch(args![&target, i])?;
        }
        lap("launch", CALLS);
        for i in 0..ELEMENTS {
            elements.set(i, i)?;
        }
        cu.synchronize()?;
        for i in 0..ELEMENTS {
            assert_eq!(elements.get(i)?, i as f32);
        }
        lap("element", 2 * ELEMENTS);
        sink.0.write_all(&bytes)?;
        lap("pipe_in", 1);
        bulk.copy_from(&data)?;
        lap("copy_in", 1);
        source.1.read_exact(&mut bytes)?;
        lap("pipe_out", 1);
        bulk.copy_to(&mut data)?;
        lap("copy_out", 1);
    }
    assert_eq!((target.get(0)?, data[FLOATS - 1]), (CALLS as i32 - 1, 1.0));
    Ok(())
}
