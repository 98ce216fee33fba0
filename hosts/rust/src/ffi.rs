//! The parts of grkernel.h that the wrapper uses.

use std::os::raw::{c_char, c_int, c_void};

#[repr(C)]
pub struct Session([u8; 0]);

#[repr(C)]
pub struct Object([u8; 0]);

pub type Status = c_int;

pub const NONE: c_int = 0;
pub const BOOL: c_int = 1;
pub const INT: c_int = 2;
pub const UINT: c_int = 3;
pub const REAL: c_int = 4;
pub const COMPLEX: c_int = 5;
pub const TEXT: c_int = 6;
pub const PATH: c_int = 7;
pub const OBJECT: c_int = 8;
pub const LIST: c_int = 9;
pub const MAP: c_int = 10;
pub const KEYWORDS: c_int = 11;
pub const HOST: c_int = 12;
pub const CONST_HOST: c_int = 13;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Items {
    pub items: *const Value,
    pub count: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HostArray {
    pub data: *mut c_void,
    pub count: usize,
    pub element: c_int,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Data {
    pub boolean: bool,
    pub integer: i64,
    pub natural: u64,
    pub real: f64,
    pub parts: [f64; 2],
    pub text: *const c_char,
    pub object: *mut Object,
    pub list: Items,
    pub host: HostArray,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Value {
    pub kind: c_int,
    pub data: Data,
}

pub const NOTHING: Value = Value { kind: NONE, data: Data { integer: 0 } };

pub type Printer = unsafe extern "C" fn(*mut c_void, bool, *const u8, usize);

#[rustfmt::skip]
extern "C" {
    pub fn grk_open(session: *mut *mut Session) -> Status;
    pub fn grk_close(session: *mut Session);
    pub fn grk_message(session: *const Session) -> *const c_char;
    pub fn grk_set_printer(session: *mut Session, printer: Printer, context: *mut c_void);
    pub fn grk_cu(session: *mut Session) -> *mut Object;
    pub fn grk_launch(kernel: *mut Object, grid: crate::Dim3, block: crate::Dim3, shared_bytes: usize, arguments: *const Value, count: usize) -> Status;
    pub fn grk_dimensions(array: *const Object) -> usize;
    pub fn grk_shape(array: *const Object) -> *const i64;
    pub fn grk_load(array: *mut Object, indices: *const i64, count: usize, element: *mut Value) -> Status;
    pub fn grk_store(array: *mut Object, indices: *const i64, count: usize, element: Value) -> Status;
    pub fn grk_slice(array: *mut Object, start: i64, stop: i64, step: i64, view: *mut *mut Object) -> Status;
    pub fn grk_copy_from(array: *mut Object, element: c_int, data: *const c_void, count: usize) -> Status;
    pub fn grk_copy_to(array: *mut Object, element: c_int, data: *mut c_void, count: usize) -> Status;
    pub fn grk_get(object: *mut Object, name: *const c_char, result: *mut Value) -> Status;
    pub fn grk_call(function: *mut Object, arguments: *const Value, count: usize, result: *mut Value) -> Status;
    pub fn grk_invoke(object: *mut Object, name: *const c_char, arguments: *const Value, count: usize, result: *mut Value) -> Status;
    pub fn grk_operate(session: *mut Session, name: *const c_char, operands: *const Value, count: usize, result: *mut Value) -> Status;
    pub fn grk_release(object: *mut Object);
    pub fn grk_value_free(value: *mut Value);
}
