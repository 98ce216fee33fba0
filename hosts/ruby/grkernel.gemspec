# frozen_string_literal: true

require_relative "lib/grkernel/version"

Gem::Specification.new do |spec|
  spec.name = "grkernel"
  spec.version = GrKernel::VERSION
  spec.summary = "Build or bind CUDA kernels and launch them from Ruby, on a GPU or on the CPU"
  spec.authors = ["The grkernel developers"]
  spec.required_ruby_version = ">= 3.1"
  spec.requirements = ["Linux", "the Python package grkernel"]
  spec.files = Dir.glob("lib/**/*.rb", base: __dir__)
end
