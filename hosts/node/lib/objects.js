'use strict'
// The runtime's objects, as proxies: namespaces, functions, kernels, launchers and devices.

const { NAMES, errors: { ArgumentError } } = require('./errors')
const { REMOTE, isPlainObject } = require('./wire')

const INSPECT = Symbol.for('nodejs.util.inspect.custom')
const LAUNCHERS_KEPT = 64

class Remote {
  #functions = null
  #launchers = null
  isKept = false

  constructor(connection, handle, traits = '') {
    this.connection = connection
    this.handle = handle
    this.traits = traits
    if (handle) connection.collector.register(this, handle, this)
  }

  encode(writer) {
    if (writer.connection !== this.connection) this.connection.checkOpen()
    writer.counted('h', this.handle)
  }

  release() {
    // What is kept for reuse is left to the collector, since others may hold it too.
    if (this.isKept || !this.connection.collector.unregister(this)) return
    this.connection.release(this.handle)
    this.#functions = this.#launchers = null
  }

  /** Undefined where there is none, as JavaScript expects. */
  member(proxy, name) {
    if (typeof name !== 'string' || name === 'then') return undefined
    let value = this.#functions?.get(name)
    if (value !== undefined) return value
    try {
      const isItem = this.traits.includes('e') && !/^\w+$/.test(name) // as in module['inc<int>']
      value = isItem ? this.connection.operate('item', proxy, name) : this.connection.request('G', [proxy, name])
    } catch (error) {
      if (error[NAMES]?.includes('AttributeError')) return undefined
      throw error
    }
    if (typeof value === 'function') (this.#functions ??= new Map()).set(name, kept(value))
    return value
  }

  call(proxy, values) {
    if (!this.traits.includes('k') || !values.flat().every(Number.isInteger)) {
      return this.connection.request('C', [proxy, ...withKeywords(values)])
    }
    const key = values.map((value) => (typeof value === 'number' ? value : `[${value}]`)).join()
    let launcher = this.#launchers?.get(key)
    if (launcher === undefined) {
      launcher = this.connection.request('C', [proxy, ...values])
      if (this.#launchers === null || this.#launchers.size >= LAUNCHERS_KEPT) this.#launchers = new Map()
      this.#launchers.set(key, kept(launcher))
    }
    return launcher
  }
}

function kept(proxy) {
  proxy[REMOTE].isKept = true
  return proxy
}

/** A plain object at the end holds named arguments. */
function withKeywords(values) {
  const last = values.at(-1)
  if (!isPlainObject(last)) return values
  return [...values.slice(0, -1), { [REMOTE]: { encode: (writer) => writer.entries('k', last, 0) } }]
}

/** What JavaScript itself asks of an object. */
function builtIn(remote, proxy, key) {
  const operate = (name, ...operands) => remote.connection.operate(name, proxy, ...operands)
  if (key === 'toString' || key === 'toJSON' || key === Symbol.toPrimitive) return () => operate('text')
  if (key === Symbol.iterator && remote.traits.includes('e')) return () => operate('items').values()
  if (key === Symbol.dispose) return () => remote.release()
  if (remote.traits.includes('s') && typeof key === 'string') {
    if (key === 'length') return operate('length')
    if (/^-?\d+$/.test(key)) return operate('item', Number(key))
  }
  if (remote.traits.includes('c') && ['apply', 'bind', 'call'].includes(key)) return Function.prototype[key]
  return undefined
}

/** `find` gives the Remote. For `CU`, that is the one of the runtime which is running now. */
function proxyFor(find, isCallable) {
  const target = isCallable ? function () {}.bind() : {}
  const names = () => find().connection.operate('members', proxy)
  Object.defineProperty(target, INSPECT, {
    value: () => find().connection.operate('inspect', proxy),
    configurable: true,
  })
  const proxy = new Proxy(target, {
    get(_, key) {
      if (key === REMOTE) return find()
      return builtIn(find(), proxy, key) ?? find().member(proxy, key)
    },
    set(_, key) { throw new ArgumentError(`cannot assign to ${String(key)}: grkernel's members are read-only`) },
    has: (_, key) => typeof key === 'string' && names().includes(key),
    ownKeys: names,
    getOwnPropertyDescriptor: (_, key) =>
      (key in proxy ? { get: () => proxy[key], enumerable: true, configurable: true } : undefined),
    apply: (_, __, values) => find().call(proxy, values),
    construct: (_, values) => find().call(proxy, values),
  })
  return proxy
}

module.exports = { INSPECT, Remote, proxyFor }
