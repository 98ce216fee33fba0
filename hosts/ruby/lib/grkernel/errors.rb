# frozen_string_literal: true

module GrKernel
  class Error < StandardError
    # The compiler's output for a CompileError, and the driver's status for a DeviceError.
    attr_reader :log, :code

    def initialize(message = nil, log: nil, code: nil)
      super(message)
      @log = log
      @code = code
    end
  end

  class SignatureError < Error; end
  class CompileError < Error; end
  class ArgumentError < Error; end
  class LaunchError < Error; end
  class KernelFault < Error; end
  class UnsupportedError < Error; end
  class DeviceError < Error; end

  # The runtime is missing, broken or gone.
  class ConnectionError < Error; end

  # What an `e` frame says.
  Failure = Struct.new(:names, :message, :details) do
    def exception
      return Interrupt.new(message) if names.include?("KeyboardInterrupt")
      return NoMethodError.new(message) if names.include?("AttributeError")
      return IndexError.new(message) if names.include?("IndexError")

      known = Error.subclasses.to_h { |kind| [kind.name, kind] }
      kind = names.filter_map { |name| known["GrKernel::#{name}"] }.first || Error
      kind.new(message, log: details["log"], code: details["code"])
    end
  end

  class MalformedFrame < StandardError; end

  private_constant :Failure, :MalformedFrame
end
