//! Compiles the C client, with the compiler that Rust already needs for linking.

use std::env;
use std::process::Command;

/// `variable` may name another program, with options.
fn run(variable: &str, usual: &str, arguments: &[&str]) {
    println!("cargo:rerun-if-env-changed={variable}");
    let chosen = env::var(variable).unwrap_or_default();
    let mut words = chosen.split_whitespace();
    let program = words.next().unwrap_or(usual);
    match Command::new(program).args(words).args(arguments).status() {
        Ok(status) => assert!(status.success(), "{program} failed"),
        Err(error) => panic!("cannot run {program}: {error}; install it, or set {variable}"),
    }
}

fn main() {
    let folder = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    let object = format!("{folder}/grkernel.o");
    let source = "../c/grkernel.c";
    run("CC", "cc", &["-std=c11", "-O2", "-fPIC", "-c", source, "-o", &object]);
    run("AR", "ar", &["rcs", &format!("{folder}/libgrkernel.a"), &object]);
    println!("cargo:rerun-if-changed=../c");
    println!("cargo:rustc-link-search=native={folder}");
    println!("cargo:rustc-link-lib=static=grkernel");
}
