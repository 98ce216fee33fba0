# frozen_string_literal: true

require_relative "errors"
require_relative "types"

module GrKernel
  # A frame's body, as Ruby values.
  class Decoder
    CONSTANTS = { "N" => nil, "T" => true, "F" => false }.freeze

    def initialize(body, handles)
      @body = body
      @handles = handles
      @at = 0
    end

    def value = values(1).first

    def values(count)
      items(count, 0)
    rescue ::ArgumentError, NoMethodError, TypeError => e
      raise MalformedFrame, "a value has the wrong form (#{e.message.lines.first.chomp})"
    end

    def failure
      case values(3)
      in [Array => names, String => message, Hash => details] then Failure.new(names, message, details)
      else raise MalformedFrame, "an error lacks its class or message"
      end
    end

    private

    def items(count, depth)
      raise MalformedFrame, "it ends in the middle of a value" if count > @body.bytesize - @at
      raise MalformedFrame, "its values are nested too deeply" if depth > 2 * Encoder::MAX_DEPTH

      Array.new(count) { item(depth + 1) }
    end

    def item(depth)
      case tag = take(1)
      when "i" then take(8).unpack1("q<")
      when "d" then take(8).unpack1("E")
      when "c" then Complex(*take(16).unpack("E2"))
      when "s" then take(count).force_encoding(Encoding::UTF_8)
      when "n" then Integer(take(count), 10)
      when "l" then items(count, depth)
      when "m" then items(2 * count, depth).each_slice(2).to_h
      when "a" then host_array(*items(3, depth), take(count))
      when "o" then @handles.object(*item(depth))
      when "v" then @handles.array(*item(depth))
      else CONSTANTS.fetch(tag) { raise MalformedFrame, "there is no value with the tag #{tag.inspect}" }
      end
    end

    def host_array(dtype, order, shape, bytes)
      elements = TYPES[dtype].unpack(bytes)
      return elements if shape.size == 1

      strides = shape.each_index.map { |axis| (order == "F" ? shape[...axis] : shape[axis + 1..]).inject(1, :*) }
      nested(elements, shape, strides, 0, 0)
    end

    def nested(elements, shape, strides, axis, at)
      return elements[at] if axis == shape.size

      Array.new(shape[axis]) { |index| nested(elements, shape, strides, axis + 1, at + index * strides[axis]) }
    end

    def count = take(4).unpack1("L<")

    def take(size)
      raise MalformedFrame, "it ends in the middle of a value" if @at + size > @body.bytesize

      @body.byteslice((@at += size) - size, size)
    end
  end

  private_constant :Decoder
end
