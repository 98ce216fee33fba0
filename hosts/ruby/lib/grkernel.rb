# frozen_string_literal: true

require_relative "grkernel/connection"
require_relative "grkernel/device_array"
require_relative "grkernel/errors"
require_relative "grkernel/remote"
require_relative "grkernel/version"

# CUDA kernels and their arrays, served by a child process that starts on first use.
module GrKernel
  # The root namespace: `CU.buildkernel(source)`, `CU.DeviceArray("int", 100)`.
  CU = Root.new

  # Evaluates a grCUDA expression, such as "float[28][28]".
  def self.eval(expression) = CU.eval(expression)

  # Ends the runtime, and its arrays and kernels with it. The next use starts another.
  def self.close = Connection.running&.close
end
