# frozen_string_literal: true

module GrKernel
  VERSION = "0.2.0"
end
