'use strict'
// `grkernel run` puts this folder on NODE_PATH, for scripts that have not installed the package.

module.exports = require('../../index')
