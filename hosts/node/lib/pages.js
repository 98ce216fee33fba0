'use strict'
// The pages of arrays that element loops read and write, between two requests.

const { bytesOf } = require('./types')

const PAGE_BYTES = 16 << 10
const MAX_PAGES = 4096

/** It holds no element, so every access to it misses. */
const NO_PAGE = Object.freeze({ first: 0, end: 0, items: null })

class Pages {
  #byPlace = new Map()

  constructor(connection) {
    this.connection = connection
  }

  /** The page with this element of a memory, which holds those from `first` up to `end`; or null. */
  find(memory, Typed, position) {
    const length = PAGE_BYTES / Typed.BYTES_PER_ELEMENT
    const first = position - (position % length)
    const place = `${memory} ${first}`
    let page = this.#byPlace.get(place)
    if (page === undefined) {
      if (this.#byPlace.size >= MAX_PAGES) this.flush()
      const items = new Typed(length)
      if (this.connection.read(memory, first * Typed.BYTES_PER_ELEMENT, bytesOf(items)) === null) return null
      page = { memory, first, end: first + length, items, changedFrom: length, changedTo: 0 }
      this.#byPlace.set(place, page)
    }
    return page
  }

  flush() {
    if (this.#byPlace.size === 0) return
    try {
      for (const { memory, first, items, changedFrom, changedTo } of this.#byPlace.values()) {
        if (changedFrom >= changedTo) continue
        const start = (first + changedFrom) * items.BYTES_PER_ELEMENT
        this.connection.write(memory, start, bytesOf(items.subarray(changedFrom, changedTo)))
      }
    } finally {
      this.forget()
    }
  }

  forget() {
    for (const page of this.#byPlace.values()) Object.assign(page, NO_PAGE) // Arrays keep their last.
    this.#byPlace.clear()
  }
}

module.exports = { NO_PAGE, Pages }
