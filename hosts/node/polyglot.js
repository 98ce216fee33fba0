'use strict'
// Gives scripts written for grCUDA on GraalVM their global `Polyglot`.

const grkernel = require('./index')
const { isRunning } = require('./lib/root')

// On a GPU, a fault in the last launch would go unreported.
function finish() {
  try {
    if (isRunning()) grkernel.CU.synchronize()
  } catch (error) {
    console.error(error)
    process.exitCode ||= 1
  }
}
process.once('exit', finish)

globalThis.Polyglot ??= {
  eval(language, expression) {
    if (language !== 'grcuda') {
      throw new grkernel.UnsupportedError(`Polyglot.eval knows only the language 'grcuda', got '${language}'`)
    }
    return grkernel.eval(expression)
  },
}
