# frozen_string_literal: true

module GrKernel
  VERSION = "0.1.0"
end
