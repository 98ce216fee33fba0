# frozen_string_literal: true

require_relative "errors"

module GrKernel
  # Ruby values, as one frame.
  class Encoder
    MAX_BODY_BYTES = 1 << 30
    MAX_DEPTH = 64

    Keywords = Struct.new(:entries)
    Packed = Struct.new(:dtype, :count, :bytes)

    attr_reader :connection

    def self.arguments(values, keywords) = keywords.empty? ? values : [*values, Keywords.new(keywords)]

    def initialize(connection)
      @connection = connection
      @bytes = "".b
    end

    def frame(kind, values)
      values.each { |value| add(value, 0) }
      if @bytes.bytesize > MAX_BODY_BYTES
        raise ArgumentError, "a call's arguments may have #{MAX_BODY_BYTES} bytes; use copyFrom for large data"
      end

      [@bytes.bytesize, kind].pack("L<a") << @bytes
    end

    def <<(bytes) = @bytes << bytes

    private

    def add(value, depth)
      case value
      when Integer then value.bit_length < 64 ? ["i", value].pack("aq<", buffer: @bytes) : add_text("n", value.to_s)
      when Remote then value._handle.encode(self)
      when Float then ["d", value].pack("aE", buffer: @bytes)
      when nil then @bytes << "N"
      when true then @bytes << "T"
      when false then @bytes << "F"
      when String, Symbol then add_text("s", value.to_s)
      when Complex then ["c", value.real.to_f, value.imag.to_f].pack("aE2", buffer: @bytes)
      when Numeric then add(value.to_f, depth)
      else add_compound(value, depth + 1)
      end
    end

    def add_compound(value, depth)
      raise ArgumentError, "an argument is nested more than #{MAX_DEPTH} levels deep" if depth > MAX_DEPTH

      case value
      when Array then add_items("l", value.size, value, depth)
      when Hash then add_items("m", value.size, value.flatten, depth)
      when Keywords then add_items("k", value.entries.size, value.entries.flatten, depth)
      when Slice then add_items(":", nil, value.to_a, depth)
      when Packed
        add_items("a", nil, [value.dtype, "C", [value.count]], depth)
        @bytes << [value.bytes.bytesize].pack("L<") << value.bytes
      else add_convertible(value, depth)
      end
    end

    def add_convertible(value, depth)
      return add_text("p", value.to_path) if value.respond_to?(:to_path)
      return add(value.to_a, depth) if value.is_a?(Enumerable) && !endless?(value)

      raise ArgumentError, "cannot pass a #{value.class} to grkernel; pass a number, a String, an Array, a Hash, " \
                           "a Pathname or one of grkernel's objects"
    end

    def endless?(items) = items.respond_to?(:size) && items.size == Float::INFINITY

    def add_items(tag, count, items, depth)
      @bytes << tag
      [count].pack("L<", buffer: @bytes) if count
      items.each { |item| add(item, depth) }
    end

    def add_text(tag, text)
      # In the C locale, UTF-8 that was read from a file is labelled as ASCII.
      is_as_read = !text.valid_encoding? || text.encoding == Encoding::BINARY
      bytes = (is_as_read ? text : text.encode(Encoding::UTF_8, undef: :replace)).b
      [tag, bytes.bytesize].pack("aL<", buffer: @bytes) << bytes
    end
  end

  # Python's slice.
  Slice = Struct.new(:start, :stop, :step) do
    # An index, with each range in it as a slice.
    def self.within(key)
      case key
      when Array then key.map { |part| within(part) }
      when Range then of(key, 1)
      when Enumerator::ArithmeticSequence then of(key, key.step)
      else key
      end
    end

    def self.of(range, step)
      stop = range.end
      if stop.is_a?(Integer) && !range.exclude_end?
        stop = stop == (step.negative? ? 0 : -1) ? nil : stop + (step <=> 0)
      end
      new(range.begin, stop, step)
    end
  end

  private_constant :Encoder, :Slice
end
