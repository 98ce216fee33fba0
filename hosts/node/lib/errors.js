'use strict'

class GrKernelError extends Error {}
GrKernelError.prototype.name = 'GrKernelError'

const errors = { __proto__: null, GrKernelError }
for (const name of [
  'SignatureError', 'CompileError', 'ArgumentError', 'LaunchError', 'KernelFault',
  'UnsupportedError', 'DeviceError', 'IndexError', 'Interrupted', 'ConnectionError',
]) {
  errors[name] = { [name]: class extends GrKernelError {} }[name]
  errors[name].prototype.name = name
}

/** Under this, an error has the names of all its classes in Python. */
const NAMES = Symbol('names')

/** The error for an `e` frame. One with no class here keeps Python's name for it. */
function errorOf(names, message, details) {
  const known = names[0] === 'KeyboardInterrupt' ? 'Interrupted' : names.find((name) => name in errors)
  const error = Object.assign(new errors[known ?? 'GrKernelError'](message), details)
  if (!known) error.name = names[0]
  return Object.defineProperty(error, NAMES, { value: names })
}

module.exports = { NAMES, errors, errorOf }
