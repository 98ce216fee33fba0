'use strict'

const { errors } = require('./lib/errors')
const { CU, isRunning, runningRoot } = require('./lib/root')
const { REMOTE } = require('./lib/wire')

function within(scope, block) {
  const { connection } = runningRoot()
  const entered = connection.operate('enter', scope)
  let hasFailed = true
  try {
    const result = block(entered)
    hasFailed = false
    return result
  } finally {
    if (connection.isOpen) connection.operate('leave', scope, hasFailed)
  }
}

exports.CU = CU
exports.eval = (expression) => CU.eval(expression)
exports.within = within
exports.release = (object) => object[REMOTE].release()
exports.close = () => { if (isRunning()) runningRoot().connection.close() }

// One by one, so that `import { KernelFault } from 'grkernel'` finds them.
exports.GrKernelError = errors.GrKernelError
exports.SignatureError = errors.SignatureError
exports.CompileError = errors.CompileError
exports.ArgumentError = errors.ArgumentError
exports.LaunchError = errors.LaunchError
exports.KernelFault = errors.KernelFault
exports.UnsupportedError = errors.UnsupportedError
exports.DeviceError = errors.DeviceError
exports.IndexError = errors.IndexError
exports.Interrupted = errors.Interrupted
exports.ConnectionError = errors.ConnectionError
