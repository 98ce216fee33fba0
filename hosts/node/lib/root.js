'use strict'
// The one runtime of this thread, and its `CU` namespace.

const { adoptArray } = require('./arrays')
const { Connection } = require('./connection')
const { Remote, proxyFor } = require('./objects')

let root = null

const isRunning = () => root?.connection.isOpen ?? false

/** The runtime starts on first use, and again after it has ended. */
function runningRoot() {
  if (!isRunning()) root = new Remote(new Connection(adopt), 0)
  return root
}

const CU = proxyFor(runningRoot, false)

function adopt(connection, tag, description) {
  if (tag === 'v') return adoptArray(connection, description)
  const [handle, , traits] = description
  if (handle === 0) return CU
  const remote = new Remote(connection, handle, traits)
  return proxyFor(() => remote, traits.includes('c'))
}

module.exports = { CU, isRunning, runningRoot }
