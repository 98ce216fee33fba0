'use strict'
// Starts the runtime, and moves bytes to and from it synchronously.

const { execFileSync, spawn } = require('node:child_process')
const fs = require('node:fs')
const os = require('node:os')
const path = require('node:path')
const { ConnectionError } = require('./errors').errors

const VERSION = 1
const COMMAND = `
if [ -z "$GRKERNEL_PYTHON" ] && command -v grkernel-bridge >/dev/null; then exec grkernel-bridge ${VERSION}; fi
exec "\${GRKERNEL_PYTHON:-python3}" -P -m grkernel.bridge ${VERSION}`

/** Two pipes, each as [reading end, writing end]. Node's own pipes cannot be read synchronously. */
function openPipes() {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'grkernel-'))
  try {
    const names = ['requests', 'replies'].map((name) => path.join(folder, name))
    execFileSync('mkfifo', names, { env: { PATH: `/usr/bin:/bin:${process.env.PATH}` } })
    return names.map((name) => {
      const both = fs.openSync(name, 'r+') // Without it, opening one end would wait for the other.
      const ends = [fs.openSync(name, 'r'), fs.openSync(name, 'w')]
      fs.closeSync(both)
      return ends
    })
  } finally {
    fs.rmSync(folder, { recursive: true })
  }
}

class Child {
  /** Why it cannot be used any more, or null. */
  ending = null
  #buffer = Buffer.allocUnsafe(32 << 10)
  #start = 0
  #end = 0

  constructor() {
    const [[input, requests], [replies, output]] = openPipes()
    this.requests = requests
    this.replies = replies
    this.process = spawn('/bin/sh', ['-c', COMMAND], { stdio: [input, output, 'inherit'] })
    this.process.on('error', () => {}).unref() // The end of its output reports any failure.
    fs.closeSync(input)
    fs.closeSync(output)
    this.#checkGreeting()
  }

  #checkGreeting() {
    let greeting = Buffer.alloc(16)
    try {
      greeting = this.take(16)
    } catch (error) {
      if (!(error instanceof ConnectionError)) throw error
    }
    if (greeting.toString('latin1', 0, 8) !== 'grkernel') {
      throw this.close(
        `cannot start grkernel with ${process.env.GRKERNEL_PYTHON || 'python3'}: install it with ` +
        'pip, or set GRKERNEL_PYTHON to a Python that has it')
    }
    if (greeting.readUInt32LE(8) !== VERSION) {
      throw this.close(
        `this client speaks protocol ${VERSION}, and the installed grkernel speaks ` +
        `${greeting.readUInt32LE(8)}; install both from the same release`)
    }
  }

  write(bytes) {
    try {
      for (let at = 0; at < bytes.length;) at += fs.writeSync(this.requests, bytes, at, bytes.length - at)
    } catch (error) {
      throw error.code === 'EPIPE' ? this.#died() : error
    }
  }

  /** The next `size` bytes, which are valid until the next read. */
  take(size) {
    if (size > this.#buffer.length) return this.readInto(Buffer.allocUnsafe(size))
    if (this.#end - this.#start < size) {
      if (this.#end > this.#start) this.#buffer.copyWithin(0, this.#start, this.#end)
      this.#end -= this.#start
      this.#start = 0
      while (this.#end < size) this.#end += this.#read(this.#buffer, this.#end)
    }
    return this.#buffer.subarray(this.#start, (this.#start += size))
  }

  readInto(target) {
    let at = this.#buffer.copy(target, 0, this.#start, this.#end)
    this.#start += at
    while (at < target.length) at += this.#read(target, at)
    return target
  }

  /** Drops input until it ends with this text. */
  skipPast(marker) {
    this.#start = this.#end = 0
    for (let seen = ''; !seen.endsWith(marker);) {
      seen = seen.slice(-marker.length) + this.#buffer.toString('latin1', 0, this.#read(this.#buffer, 0))
    }
  }

  #read(target, at) {
    for (;;) {
      try {
        const size = fs.readSync(this.replies, target, at, target.length - at, null)
        if (size === 0) throw this.#died()
        return size
      } catch (error) {
        if (error.code !== 'EINTR') throw error
      }
    }
  }

  #died() {
    let how = ''
    try { // Node tells how a child ended only from its event loop.
      const status = Number(fs.readFileSync(`/proc/${this.process.pid}/stat`, 'latin1').split(' ').at(-1))
      const signal = Object.entries(os.constants.signals).find(([, code]) => code === (status & 127))
      how = signal ? ` with ${signal[0]}` : ` with status ${status >> 8}`
    } catch {}
    return this.close(`the grkernel runtime has ended${how}, and its arrays and kernels with it`)
  }

  /** Returns the error that any further use raises. */
  close(reason) {
    if (this.ending === null) {
      fs.closeSync(this.requests)
      fs.closeSync(this.replies)
    }
    this.ending = reason
    return new ConnectionError(reason)
  }
}

module.exports = { Child }
