# frozen_string_literal: true

require_relative "../grkernel"

# What scripts written for grCUDA on GraalVM expect.
module Polyglot
  def self.eval(language, expression)
    unless language.to_s == "grcuda"
      raise GrKernel::UnsupportedError, "Polyglot.eval knows only the language 'grcuda', got '#{language}'"
    end

    GrKernel.eval(expression)
  end
end

module GrKernel
  # On a GPU, a fault in the last launch would go unreported.
  at_exit { CU.synchronize if Connection.running && ($!.nil? || $!.is_a?(SystemExit)) }
end
