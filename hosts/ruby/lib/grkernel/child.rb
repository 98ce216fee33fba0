# frozen_string_literal: true

require "io/nonblock"
require "io/wait"
require_relative "errors"

module GrKernel
  # Starts the runtime, and moves bytes to and from it.
  class Child
    PROTOCOL = 1
    COMMAND = <<~SHELL.freeze
      if [ -z "$GRKERNEL_PYTHON" ] && command -v grkernel-bridge >/dev/null; then exec grkernel-bridge #{PROTOCOL}; fi
      exec "${GRKERNEL_PYTHON:-python3}" -P -m grkernel.bridge #{PROTOCOL}
    SHELL
    ATOMIC_BYTES = 4000 # With a header, within PIPE_BUF.
    QUIT = [0, "Q"].pack("L<a").freeze

    # The block runs when the runtime has ended.
    def initialize(&on_ending)
      @on_ending = on_ending
      input, @requests = IO.pipe(binmode: true)
      @replies, output = IO.pipe(binmode: true)
      [@requests, @replies].each { |pipe| pipe.nonblock = false } # It saves two system calls a reply.
      @host = Process.pid
      @pid = Process.spawn("/bin/sh", "-c", COMMAND, in: input, out: output)
      [input, output].each(&:close)
      @writer = @ending = nil
      check_greeting
    end

    def ended? = !@ending.nil?
    def open? = @ending.nil? && @host == Process.pid

    def check_open
      return if open?

      raise ConnectionError, @ending || "this object belongs to the process that this one was forked from; " \
                                        "create arrays and kernels after the fork"
    end

    # Writes all or nothing, whatever exception is raised in this thread meanwhile.
    def write(bytes, header = nil)
      finish_writing if @writer
      return write_aside(*header, bytes) if bytes.bytesize > ATOMIC_BYTES

      @requests.write(header ? header + bytes : bytes)
    rescue Errno::EPIPE, IOError
      raise died
    end

    def read(size, buffer = nil)
      bytes = @replies.read(size, buffer)
      raise died unless bytes&.bytesize == size

      bytes
    rescue IOError
      raise died
    end

    # Drops input up to `mark`. Gives up, with false, when something else came and nothing follows.
    def skip_to(mark)
      tail = "".b
      begin
        tail = (tail[-mark.bytesize..] || tail) + @replies.readpartial(1 << 16)
        return true if tail.end_with?(mark)
      end while @replies.wait_readable(0.05)
      false
    rescue IOError
      raise died
    end

    def interrupt
      Process.kill(:INT, @pid) if open?
    rescue Errno::ESRCH
      nil
    end

    # Returns the error that any further use raises.
    def close(reason)
      @ending = reason
      @on_ending.call
      @requests.write_nonblock(QUIT, exception: false) unless @writer # A fork may hold the pipe open.
      ConnectionError.new(reason)
    rescue Errno::EPIPE, IOError
      ConnectionError.new(reason)
    ensure
      [@requests, @replies].each(&:close)
      reaper
    end

    private

    def reaper = @reaper ||= Process.detach(@pid)

    # Signals and timeouts do not reach another thread, so it leaves no half frame.
    def write_aside(*parts)
      # An exception before the assignment would leave a writer that nothing waits for.
      Thread.handle_interrupt(Object => :never) { @writer = Thread.new { write_all(parts) } }
      finish_writing
    end

    # A thread inherits its maker's mask, and Ruby must be able to kill this one at exit.
    def write_all(parts)
      Thread.handle_interrupt(Object => :immediate) { parts.each { |part| @requests.write(part) } }
    rescue Errno::EPIPE, IOError
      nil # The next read reports it.
    end

    def finish_writing
      @writer.join
      @writer = nil
    end

    def check_greeting
      name, protocol = (@replies.read(16) || "").unpack("a8L<")
      unless name == "grkernel" && protocol
        python = ENV.fetch("GRKERNEL_PYTHON", "").then { |path| path.empty? ? "python3" : path }
        raise close("cannot start grkernel with #{python}: install it with pip, or set GRKERNEL_PYTHON " \
                    "to a Python that has it")
      end
      return if protocol == PROTOCOL

      raise close("this client speaks protocol #{PROTOCOL}, and the installed grkernel speaks #{protocol}; " \
                  "install both from the same release")
    end

    def died
      return ConnectionError.new(@ending) if ended? # Another thread has closed it.

      status = reaper.join(1)&.value
      how = if status&.signaled? then " with SIG#{Signal.signame(status.termsig)}"
            elsif status then " with status #{status.exitstatus}"
            end
      close("the grkernel runtime has ended#{how}, and its arrays and kernels with it")
    end
  end

  private_constant :Child
end
